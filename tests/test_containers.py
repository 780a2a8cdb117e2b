"""The ways in which inputs and labels come from Python."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import adc_gym
from adc_gym import InputError, task_from_arrays, task_from_dataset

X = np.random.default_rng(0).normal(size=(150, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)
SOURCES = ["a", "b", "c"] * 50


def contents(task):
    """The ids, inputs and labels of all items, by id."""
    parts = [
        (split.ids, split.take_inputs(np.arange(len(split))), split.take_labels(np.arange(len(split))))
        for split in (task.pool, task.test)
    ]
    ids, inputs, labels = map(np.concatenate, zip(*parts, strict=True))
    order = ids.argsort()
    return ids[order], inputs[order], labels[order]


def fitted(task):
    return adc_gym.run(task, "equal", budget=60, purchase_size=10).model


@pytest.mark.parametrize(
    "inputs",
    [
        sparse.csr_matrix(X),
        sparse.coo_array(X),
        torch.tensor(X).to_sparse(),
        X.astype(">f8"),
        X.tolist(),
        pd.DataFrame(X).astype("Float32"),
        pd.Series(list(X)),
        (X[:, :3], X[:, 3]),
        {"left": X[:, :1], "right": torch.tensor(X[:, 1:])},
    ],
)
def test_inputs_are_the_same_in_any_container(inputs):
    assert np.array_equal(contents(task_from_arrays(inputs, Y, SOURCES))[1], X)


@pytest.mark.parametrize(
    "labels",
    [
        Y.astype(">i4"),
        Y[:, None],
        np.eye(3)[Y],
        torch.eye(3, dtype=torch.bool)[Y],
        sparse.csr_matrix(np.eye(3)[Y]),
        pd.get_dummies(pd.Series(Y)),
        pd.Series(Y, index=np.arange(150)[::-1]).astype("category"),
        pd.DataFrame({"y": Y}),
        [[each] for each in Y],
        [[f"class {each}"] for each in Y],
    ],
)
def test_encodings_of_classes_are_classes(labels):
    task = task_from_arrays(X, labels, SOURCES)
    assert (task.objective.kind, len(task.classes)) == ("classification", 3)
    assert np.array_equal(contents(task)[2], Y)


@pytest.mark.parametrize(
    "labels",
    [
        [-1, *Y[1:]],
        [-100, *Y[1:]],
        np.array([np.nan, *Y[1:]]),
        [None, *Y[1:]],
        pd.Series([None, *Y[1:]], dtype="Int64"),
        [np.nan, *np.array(["x", "y", "z"])[Y[1:]]],
        [None, *np.eye(3)[Y[1:]].tolist()],
    ],
)
def test_an_item_without_a_label_is_left_out(labels):
    task = task_from_arrays(X, labels, SOURCES)
    ids, _, codes = contents(task)
    assert (ids.tolist(), codes.tolist()) == (list(range(1, 150)), Y[1:].tolist())
    assert "for want of a label: 1 items" in task.describe()


def test_minus_one_is_a_class_of_signs_unless_only_test_items_have_it():
    assert set(task_from_arrays(X, np.where(Y, 1, -1), SOURCES).classes) == {-1, 1}
    assert set(task_from_arrays(X, Y - 1, SOURCES).classes) == {-1, 0, 1}
    hidden = np.where(np.arange(150) < 30, -1, Y % 2)
    task = task_from_arrays(X, Y % 2, SOURCES, test=(X + 1, hidden, SOURCES))
    assert (task.classes, len(task.test)) == ((0, 1), 120)


def test_a_dataframes_counter_and_label_are_no_inputs():
    frame = pd.DataFrame(X).assign(row=range(150), answer=Y)
    task = task_from_arrays(frame, Y, SOURCES, model=LogisticRegression())
    assert np.array_equal(contents(task)[1], X)
    model = fitted(task)
    assert np.array_equal(model.predict(pd.DataFrame(X)), model.predict(frame.to_numpy()))


@pytest.mark.parametrize("container", [np.asarray, torch.tensor, sparse.csr_matrix, pd.DataFrame, lambda x: (X, x)])
@pytest.mark.parametrize("value", [-np.inf, 1e300])
def test_an_infinite_input_is_refused(container, value):
    inputs = X.astype(float)
    inputs[7, 2] = value
    with pytest.raises(InputError, match="item 7 is infinite"):
        task_from_arrays(container(inputs), Y, SOURCES)


def test_a_very_wide_sparse_matrix_is_never_made_dense():
    wide = sparse.csr_array((np.ones(150), (np.arange(150), 1_000_000 * Y)), shape=(150, 5_000_000))
    task = task_from_arrays(wide, Y, SOURCES, model=LogisticRegression())
    assert task.pool.take_inputs(np.arange(2)).shape == (2, 3)
    assert np.array_equal(fitted(task).predict(wide), Y)


def test_a_dataframes_columns_are_found_by_name():
    frame = pd.DataFrame(X, columns=list("pqrs"))
    model = fitted(task_from_arrays(frame, Y, SOURCES, model=LogisticRegression()))
    assert np.array_equal(model.predict(frame[list("srqp")].assign(other="x")), model.predict(X))
    with pytest.raises(InputError, match="lacks the columns 'p'"):
        model.predict(frame[list("qrs")])


def test_a_dataframe_with_words_is_read_as_a_table():
    frame = pd.DataFrame(
        {"size": X[:, 3], "colour": np.array(["red", "green", "blue", "black"])[Y + (Y == 2) * (X[:, 3] > 0)]}
    )
    task = task_from_arrays(frame, np.eye(3)[Y], SOURCES, model=LogisticRegression())
    assert np.array_equal(fitted(task).predict(frame), Y)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(3, 3)

    def forward(self, numbers, tokens):
        assert (numbers.shape[1:], tokens.shape[1:], tokens.dtype) == ((2, 2), (), torch.int64)
        return self.words(tokens)


@pytest.mark.parametrize("inputs", [(X.reshape(-1, 2, 2), Y), {"tokens": Y, "numbers": X.reshape(-1, 2, 2)}])
def test_a_network_gets_several_inputs_as_they_were_given(inputs):
    result = adc_gym.run(task_from_arrays(inputs, Y, SOURCES, model=TwoInputs), "equal", updates=40, learning_rate=0.5)
    assert np.array_equal(result.model.predict(inputs), Y)


@pytest.mark.parametrize(
    "item",
    [
        lambda i: {"id": i, "pixel_values": X[i], "label": Y[i], "path": f"{i}.png"},
        lambda i: (torch.tensor(X[i]), Y[i], i),
        lambda i: (X[i], {"target": Y[i], "index": i}),
        lambda i: ({"features": X[i].tolist()}, Y[i]),
        lambda i: ((X[i, :1], X[i, 1:]), torch.tensor(Y[i])),
    ],
)
def test_the_label_of_a_datasets_item_is_found(item):
    _, inputs, labels = contents(task_from_dataset([item(i) for i in range(150)], SOURCES))
    assert np.array_equal(inputs, X)
    assert np.array_equal(labels, Y)


def test_a_mask_is_an_input_and_not_the_label():
    ids = torch.arange(600).view(150, 4)
    mask = torch.tensor(X > 0).long()
    _, inputs, labels = contents(task_from_dataset(TensorDataset(ids, mask, torch.tensor(Y)), SOURCES))
    assert np.array_equal(inputs, torch.cat([ids, mask], 1))
    assert np.array_equal(labels, Y)


def test_class_labels_have_their_names_and_minus_one_is_no_label():
    class Rows(list):
        features = {"label": SimpleNamespace(names=["no", "yes"])}  # noqa: RUF012

    rows = Rows({"x": X[i], "label": i % 3 - 1, "site": "ab"[i % 2]} for i in range(150))
    task = task_from_dataset(rows, "site")
    assert (task.classes, task.source_names, len(task.pool) + len(task.test)) == (("no", "yes"), ("a", "b"), 100)


def test_two_fields_that_may_be_the_label_are_a_question():
    items = [(X[i], i % 2, Y[i]) for i in range(150)]
    with pytest.raises(InputError, match="say which is the label"):
        task_from_dataset(items, SOURCES)
    assert np.array_equal(contents(task_from_dataset(items, SOURCES, label_column=-1))[2], Y)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([(X[0], {"boxes": torch.ones(2, 4), "labels": torch.ones(2)})] * 150, "task_from_boxes"),
        ([(X[0], [{"bbox": [0, 0, 1, 1], "category_id": 1}])] * 150, "task_from_boxes"),
        ([{"x": X[0], "idx": 1}] * 150, "say which is the label"),
        ({"train": [], "test": []}, "pass one of them"),
        (DataLoader(TensorDataset(torch.ones(150))), "pass its `dataset`"),
    ],
)
def test_datasets_that_cannot_be_read_say_why(dataset, message):
    with pytest.raises(InputError, match=message):
        task_from_dataset(dataset, SOURCES)
