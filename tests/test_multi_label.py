"""Items with any number of classes: in tasks, runs, saved models and campaigns."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from helpers import finish
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain
from sklearn.svm import LinearSVC
from torch import nn

import adc_gym
from adc_gym import Campaign, InputError, task_from_arrays, task_from_table
from adc_gym.tasks.multi_label import multi_label_objective

X = np.random.default_rng(0).normal(size=(450, 4)).round(3)
HOT = (X[:, :3] > [0, 0.3, 0.7]).astype(int)
CLASSES = ("art", "big cats", "café")
LISTS = [[name for name, has in zip(CLASSES, row, strict=True) if has] for row in HOT]
SOURCES = ["a", "b", "c"] * 150
FRAME = pd.DataFrame(X, columns=list("pqrs")).assign(source=SOURCES)


def assert_has_the_labels(task):
    assert (task.objective.kind, task.classes, task.metric.name) == ("multi-label", CLASSES, "micro-f1")
    assert np.array_equal(task.pool.take_labels(np.arange(len(task.pool))), HOT[task.pool.ids])
    assert len(task.pool) + len(task.test) == len(HOT)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("micro-f1", lambda logits: metrics.f1_score(HOT, logits > 0, average="micro")),
        ("macro-f1", lambda logits: metrics.f1_score(HOT, logits > 0, average="macro")),
        ("accuracy", lambda logits: metrics.accuracy_score(HOT, logits > 0)),
        ("auc", lambda logits: metrics.roc_auc_score(HOT, logits)),
        ("balanced-accuracy", lambda logits: metrics.roc_auc_score(HOT, logits > 0)),
        ("recall:café", lambda logits: metrics.recall_score(HOT[:, 2], logits[:, 2] > 0)),
        ("f1:art", lambda logits: metrics.f1_score(HOT[:, 0], logits[:, 0] > 0)),
    ],
)
def test_metrics_agree_with_scikit_learn(name, expected):
    logits = X[:, :3] + X[:, 3:]
    score = multi_label_objective(CLASSES, name).score(torch.tensor(logits), torch.tensor(HOT))
    assert score == pytest.approx(expected(logits), abs=1e-4)


@pytest.mark.parametrize("labels", [LISTS, pd.Series(map(set, LISTS)), pd.DataFrame(HOT == 1, columns=CLASSES)])
def test_labels_from_python(labels):
    assert_has_the_labels(task_from_arrays(X, labels, SOURCES))


@pytest.mark.parametrize(
    ("cell", "file", "options"),
    [
        (list, "d.jsonl", {}),
        (list, "d.parquet", {}),
        (json.dumps, "d.csv", {}),
        (repr, "d.csv", {}),
        (lambda names: str(np.array(names)), "d.csv", {}),
        (lambda names: " | ".join(names) or "[]", "d.csv", {"kind": "multi-label"}),
        (lambda names: ", ".join(names) or "[]", "d.csv", {"kind": "multi-label"}),
    ],
)
def test_labels_from_files(cell, file, options, tmp_path):
    frame = FRAME.assign(label=list(map(cell, LISTS)))
    write = {
        "d.jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "d.parquet": frame.to_parquet,
        "d.csv": lambda path: frame.to_csv(path, index=False),
    }
    write[file](tmp_path / file)
    assert_has_the_labels(task_from_table(tmp_path / file, **options))


def test_a_column_for_each_class_and_hugging_faces_numbered_classes(tmp_path):
    wide = FRAME.join(pd.DataFrame(HOT, columns=CLASSES))
    assert_has_the_labels(task_from_table(wide, label_column=",".join(CLASSES)))
    table = pa.Table.from_pandas(FRAME.assign(label=[np.flatnonzero(row) for row in HOT]))
    features = {"info": {"features": {"label": {"feature": {"names": CLASSES}}}}}
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "d.parquet"
    )
    assert_has_the_labels(task_from_table(tmp_path / "d.parquet"))


@pytest.mark.parametrize("cells", [[["no"], ["yes"]], ["[0, 5]", "[6, 9]"], ["[MASK]", "[PAD]"], ["a, b", "c"]])
def test_what_only_looks_like_several_classes_is_one(cells):
    task = task_from_table(FRAME.assign(label=[cells[code] for code in HOT[:, 0]]))
    assert task.objective.kind == "classification"
    assert task.classes == tuple(cell[0] if isinstance(cell, list) else cell for cell in cells)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(label=["|".join(names) for names in LISTS]), "joins other labels"),
        (FRAME.assign(label=[names[:1] for names in LISTS]), "one class or none"),
        (FRAME.assign(label=['["art", "ca', *map(json.dumps, LISTS[1:])]), "not a whole list"),
        (FRAME.assign(label=LISTS).drop(columns="source"), "needs --source-column"),
        (FRAME.assign(label=[[[0, 4, "name"]]] * len(FRAME)), "spans and boxes"),
    ],
)
def test_where_it_cannot_be_told_it_is_asked(frame, message):
    with pytest.raises(InputError, match=message):
        task_from_table(frame)


def with_sigmoid():
    return nn.Sequential(nn.Linear(4, 3), nn.Sigmoid())


@pytest.mark.parametrize(
    "model",
    [None, "linear", with_sigmoid, LinearSVC(), ClassifierChain(LogisticRegression())],
    ids=lambda model: getattr(model, "__name__", str(model)),
)
def test_every_kind_of_model_learns_and_predicts_lists_once_loaded(model, tmp_path):
    training = {"updates": 80, "learning_rate": 0.2} if model in ("linear", with_sigmoid) else {}
    task = task_from_arrays(X, LISTS, SOURCES, model=model)
    result = adc_gym.run(task, budget=90, purchase_size=10, out=tmp_path, **training)
    assert (result.picker, result.estimator) == ("diverse", "pool")
    assert result.worst > 0.8
    loaded = adc_gym.load_model(next(tmp_path.glob("runs/*")), None if model == "linear" else model)
    assert loaded.predict(np.array([[2.0, -2, 2, 0], [-2, -2, -2, 0]])).tolist() == [["art", "café"], []]
    assert np.array_equal(loaded.predict_proba(X), result.model.predict_proba(X))


def test_the_pool_estimator_finds_the_hard_source():
    inputs = X.copy()
    inputs[::3, :3] = 0  # Source a shows nothing of its labels.
    task = task_from_arrays(inputs, HOT, SOURCES, model=LogisticRegression())
    env = finish(task, "equal", budget=150, purchase_size=10, estimator="pool", picker="diverse")
    loss = env.episodes.observe()["loss"][0]
    assert loss[0] > 2 * loss[1:].max()


def test_pickers_rank_by_the_most_doubtful_class():
    probabilities = [[0.99, 0.99, 0.01], [0.99, 0.55, 0.01], [0.2, 0.1, 0.1]]
    assert adc_gym.pick("margin", 3, probabilities=probabilities, multi_label=True).tolist() == [1, 2, 0]


def test_compare_from_the_command_line(adc):
    FRAME.assign(label=LISTS).to_json("d.jsonl", orient="records", lines=True)
    model = "--model sklearn.linear_model:LogisticRegression"
    code, out, error = adc("compare --data d.jsonl --budget 60 --seeds 0 --workers 1 --out r", model)
    assert code == 0, error
    assert "multi-label, 3 classes" in out
    assert pd.read_csv("r/results.csv")["worst"].min() > 0.7


def test_a_campaign_by_csv_and_label_studio(adc):
    FRAME.assign(item_id=[f"item {row}" for row in range(len(FRAME))]).to_csv("pool.csv", index=False)
    truth = {f"item {row}": names for row, names in enumerate(LISTS)}
    campaign = Campaign.init("c", "pool.csv", budget=200, kind="multi-label", classes=CLASSES, id_column="item_id")

    batch = campaign.next(60).items
    batch["label"] = [" | ".join(reversed(truth[id])).upper() or "none" for id in batch["item_id"]]
    batch.assign(label="art|dogs").to_csv("wrong.csv", index=False)
    with pytest.raises(InputError, match="'dogs' is not a class"):
        campaign.add("wrong.csv")
    batch.to_csv("batch.csv", index=False)
    campaign.add("batch.csv")

    code, _, error = adc("campaign next c --count 30 --out tasks.json --suggest")
    assert code == 0, error
    assert ElementTree.parse("tasks.xml").find("Choices").attrib["choice"] == "multiple"
    tasks = json.loads(Path("tasks.json").read_text())
    for task in tasks:
        names = truth[task["data"]["item_id"]]
        task["annotations"] = [{"result": [{"from_name": "label", "value": {"choices": names}}] if names else []}]
    Path("done.json").write_text(json.dumps(tasks))
    campaign.add("done.json")

    labels = campaign.labels()
    assert labels["label"].tolist() == [truth[id] for id in labels["item_id"]]
    assert len(labels) == 90
    assert adc("campaign next c --count 20 --recheck 3 --out again.csv --suggest")[0] == 0
    assert pd.read_csv("again.csv")["suggestion"].dropna().str.startswith("[").all()
    campaign.report("report.html")
    assert np.mean([given == names for given, names in zip(campaign.model().predict(FRAME), LISTS, strict=True)]) > 0.7
    code, out, _ = adc("campaign status c --json")
    status = json.loads(out)
    assert status["metric"] == "micro-f1"
    assert all(0.5 < source["low"] <= source["score"] <= source["high"] <= 1 for source in status["sources"])

    assert adc("campaign export c --labels labels.csv")[0] == 0
    assert "90 already known" in adc("campaign add c labels.csv")[1]
