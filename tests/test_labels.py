"""What is taken as the label is the label."""

import numpy as np
import pandas as pd
import pytest
from helpers import write_images

import adc_gym
from adc_gym import Campaign, InputError, task_from_arrays, task_from_table
from adc_gym.data.spelling import usual_spellings

X = np.random.default_rng(0).normal(size=(300, 2)).round(4)


def table(labels, **columns):
    return pd.DataFrame(
        {"source": ["a", "b"] * 150, "p": X[:, 0], "q": X[:, 1], "label": np.resize(labels, 300)} | columns
    )


def num_items(task):
    return len(task.pool) + len(task.test)


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        ([0, 1, 2, -1], {}, (0, 1, 2)),
        ([0, 1, 1, -100], {}, (0, 1)),
        (["cat", "dog", "cat", "-1"], {}, ("cat", "dog")),
        (["cat", "dog", "None", "nan"], {}, ("None", "cat", "dog")),
        ([0.5, 1.25, 7.5, -999], {}, None),
        ([0, 1, 1, -1], {"missing_label": -1}, (0, 1)),
        (["cat", "dog", "dog", "TODO"], {"missing_label": "todo"}, ("cat", "dog")),
    ],
)
def test_a_mark_for_no_label_is_no_label(labels, options, classes):
    task = task_from_table(table(labels), **options)
    assert (task.classes, num_items(task)) == (classes, 225)


@pytest.mark.parametrize(
    ("labels", "options"),
    [([-1, 1], {}), ([-1, 0, 1], {}), ([-2, -1, 0, 1, 2], {}), ([-1, 0, 1, 2], {"missing_label": ""})],
)
def test_minus_one_can_be_a_class(labels, options):
    assert set(task_from_table(table(labels), **options).classes) == set(labels)


def test_hidden_test_labels_leave_the_validation_rows_to_test_on():
    frame = table([0, 1, 1], split=["train"] * 200 + ["validation"] * 50 + ["test"] * 50)
    frame.loc[250:, "label"] = -1
    task = task_from_table(frame)
    assert (task.classes, task.test.ids.tolist()) == ((0, 1), [*range(200, 250)])
    with pytest.raises(InputError, match="has no labels"):
        task_from_table(frame[:200], test_data=frame[250:])


def test_a_campaign_takes_minus_one_as_not_yet_labelled(tmp_path):
    frame = table([0, 1, -1, -1, -1])
    with pytest.raises(InputError, match="most labels are -1"):
        Campaign.init(tmp_path / "asked", frame, budget=200, model="none")
    started = Campaign.init(tmp_path / "told", frame, budget=200, model="none", classes=[0, 1]).started
    assert "Taken as not yet labelled: 180 items" in str(started)


def test_a_campaign_can_be_told_that_minus_one_is_an_amount(tmp_path):
    frame = table([-1, 0.5, 2.25])
    options = {"budget": 400, "model": "none", "kind": "regression", "missing_label": ""}
    campaign = Campaign.init(tmp_path / "campaign", frame[:150], **options)
    campaign.extend(frame[150:])
    assert (campaign.labels()["label"] == -1).sum() == 100


def test_one_value_spelt_in_two_ways_is_one_value():
    colours = np.where(X[:, 0] > 0, "red", "dark blue")
    labels = np.where(X[:, 0] > 0, "dog", "caf\u00e9").astype(object)
    labels[:60] = np.where(X[:60, 0] > 0, "DOG", "cafe\u0301")
    task = task_from_table(table(labels, p=colours), columns={"p": "categorical"})
    assert task.classes == ("caf\u00e9", "dog")
    new = pd.DataFrame({"p": ["Red", "DARK  BLUE"], "q": 0.0})
    assert adc_gym.run(task, "equal", budget=60).model.predict(new).tolist() == ["dog", "caf\u00e9"]


def test_a_full_stop_or_full_width_letters_make_no_new_class():
    labels = ["yes"] * 4 + ["no"] * 4 + ["Yes.", "\uff4e\uff4f"]
    assert task_from_table(table(labels)).classes == ("no", "yes")


def test_genotypes_keep_their_case():
    assert task_from_table(table(["AA", "Aa", "aa"])).classes == ("AA", "Aa", "aa")


def test_the_letters_of_an_alphabet_keep_their_case():
    assert len(set(usual_spellings(dict.fromkeys("abcdefABCDEF", 9)).values())) == 12
    assert usual_spellings({"y": 1, "Y": 5, "n": 3}) == {"y": "Y", "Y": "Y", "n": "n"}


@pytest.mark.parametrize("heading", ["Total", "Average:", "a", ""])
def test_a_row_of_totals_is_left_out(heading, tmp_path):
    frame = table(X[:, 0] + X[:, 1] + 5)
    total = frame["label"].mean() if heading == "Average:" else frame["label"].sum().round(2)
    frame.loc[300] = [heading, np.nan, np.nan, total]
    task = task_from_table(frame)
    assert (task.source_names, num_items(task)) == (("a", "b"), 300)
    assert "Added 300 items" in str(Campaign.init(tmp_path / "campaign", frame, budget=400, model="none").started)


def test_subtotals_are_left_out_and_a_class_named_average_is_not():
    parts = [part for _, part in table(X[:, 0] + X[:, 1] + 5).groupby("source")]
    sums = [
        pd.DataFrame({"source": [f"{name} Total"], "label": part["label"].sum()})
        for name, part in zip("ab", parts, strict=True)
    ]
    assert task_from_table(pd.concat([parts[0], sums[0], parts[1], sums[1]])).source_names == ("a", "b")
    assert num_items(task_from_table(table(["good", "bad", "average"]))) == 300


def test_a_last_row_with_the_value_average_is_an_item():
    assert num_items(task_from_table(table(["no", "yes"], grade=["good"] * 299 + ["average"]))) == 300


@pytest.mark.parametrize("model", [None, "mlp"])
def test_an_offset_in_regression_labels_changes_nothing(model):
    labels = X[:, 0] + X[:, 1]
    settings = {"budget": 80} | ({"updates": 100} if model else {})
    plain, shifted = (
        adc_gym.run(task_from_table(table(labels + offset), model=model), "equal", **settings) for offset in (0, 1.7e9)
    )
    assert shifted.worst == pytest.approx(plain.worst, rel=0.1, abs=0.002)
    assert np.abs(shifted.model.predict(table(labels)) - 1.7e9 - labels).mean() < 0.3


def test_arrays_and_campaigns_keep_such_labels_too(tmp_path):
    labels = 1.7e9 + X[:, 0] + X[:, 1]
    model = adc_gym.run(task_from_arrays(X, labels, ["a"] * 300), "equal", budget=60).model
    assert np.abs(model.predict(X) - labels).mean() < 0.1
    campaign = Campaign.init(tmp_path / "campaign", table(np.where(np.arange(300) < 60, labels, np.nan)), budget=99)
    campaign.export(model=tmp_path / "model")
    assert np.abs(adc_gym.load_model(tmp_path / "model").predict(table(labels)) - labels).mean() < 0.1


def test_whole_numbers_are_classes_or_amounts_as_is_likely(rng):
    assert len(task_from_table(table(np.arange(26))).classes) == 26
    rings = np.r_[1:26, rng.binomial(24, 0.4, 275) + 1]
    assert task_from_table(table(rings)).classes is None


def test_where_whole_numbers_may_be_either_we_ask(tmp_path):
    with pytest.raises(InputError, match="may be classes or amounts"):
        task_from_table(pd.concat([table(np.arange(100))] * 2))
    frame = table([12, 40, 7, 33, 51] + [np.nan] * 295)
    with pytest.raises(InputError, match="--kind classification or --kind regression"):
        Campaign.init(tmp_path / "asked", frame, budget=99)
    assert "Regression" in str(Campaign.init(tmp_path / "told", frame, budget=99, kind="regression").started)


def test_the_folders_of_splits_are_never_classes(tmp_path):
    write_images(tmp_path)
    (tmp_path / "dark").rename(tmp_path / "train")
    (tmp_path / "light").rename(tmp_path / "test")
    with pytest.raises(InputError, match=r"add a metadata\.csv"):
        task_from_table(tmp_path)
    rows = pd.DataFrame({"file_name": [f"{index}.png" for index in range(10)], "label": ["oak", "elm"] * 5})
    for split in ("train", "test"):
        rows.to_csv(tmp_path / split / "metadata.csv", index=False)
    task = task_from_table(tmp_path)
    assert task.classes == ("elm", "oak")
    assert task.item_names[task.test.ids].str.startswith("test/").tolist() == [True] * 10
