"""What a release stored must open in every later one. A new format adds fixtures; these never change."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stored_models import answers

from adc_gym import Campaign, InputError, load_model
from adc_gym.experiments.result import Result
from adc_gym.learners.head.head import STORED_RECORDS
from adc_gym.tasks.models import Architecture

FIXTURES = Path(__file__).parent / "fixtures"


def restored(folder, format):
    with closing(sqlite3.connect(folder / "campaign.db")) as connection:
        connection.executescript((FIXTURES / f"campaign-format-{format}.sql").read_text())
    return Campaign(folder)


def test_a_campaign_of_format_1(tmp_path):
    campaign = restored(tmp_path, 1)
    labels, status = campaign.labels(), campaign.status()
    assert (status.spent, status.pending, status.left) == (10, 2, 288) and (labels["label"] == labels["truth"]).all()
    assert campaign.model().predict(labels).shape == (10,) and len(campaign.next(3).items) == 3
    with closing(sqlite3.connect(tmp_path / "campaign.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="upgrade"):
        Campaign(tmp_path)


def test_a_run_and_its_model_of_format_1():
    result = Result(**json.loads((FIXTURES / "run-format-1/run.json").read_text()))
    assert result.row()["labels"] == 20 == len(result.collected["id"])
    rows = pd.DataFrame({"length": [-3, 3], "lane": ["left", "right"]})
    assert load_model(FIXTURES / "run-format-1").predict(rows).tolist() == ["bus", "car"]


def saved_weights(format):
    return json.loads((FIXTURES / f"weights-format-{format}.json").read_text())


@pytest.mark.parametrize(
    "saved", saved_weights(1) + saved_weights(2), ids=lambda saved: saved["architecture"]["builder"]
)
def test_the_built_in_networks_still_take_the_weights_of_each_format(saved):
    state = Architecture(**saved["architecture"])(pretrained=False).state_dict()
    assert {name: list(each.shape) for name, each in state.items() if "backbone" not in name} == saved["shapes"]


def test_the_migration_from_format_1_keeps_everything_and_is_all_or_nothing(tmp_path):
    campaign = restored(tmp_path, 1)
    stored = (tmp_path / "campaign.db").read_bytes()
    history, labels = campaign.history(), campaign.labels()
    out = campaign.items().query("state == 'pending'")
    with pytest.raises(InputError, match="not a class"):
        campaign.add(out.assign(label="van"))
    assert (tmp_path / "campaign.db").read_bytes() == stored

    # Format 1 did not keep who answered. The same file again names them, and is no second opinion.
    assert campaign.add(labels.assign(labeller="ann"), train=False).counts["known"] == 10
    assert [(each["answers"], each["compared"]) for each in campaign.agreement()["labellers"]] == [(10, 0)]
    assert campaign.history().equals(history) and campaign.labels().equals(labels)
    assert campaign.add(out.assign(label=out["truth"])).training_error is None
    assert (campaign.status().spent, campaign.status().pending) == (12, 0)
    with closing(sqlite3.connect(tmp_path / "campaign.db")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_campaign_of_format_2(tmp_path):
    campaign = restored(tmp_path, 2)
    items, status = campaign.items(), campaign.status()
    states = {"labelled": 9, "unlabelled": 7, "test": 4, "pending": 3, "set aside": 1}
    assert items["state"].value_counts().to_dict() == states
    assert (status.spent, status.pending, status.outstanding[0]["items"]) == (10, 3, 4)
    assert [each["answers"] for each in campaign.agreement()["labellers"]] == [9, 2]
    assert campaign.model().predict(items).shape == (24,)
    campaign.rewrite(tmp_path / "batch.csv")
    batch = pd.read_csv(tmp_path / "batch.csv")
    counts = campaign.add(batch.assign(label=batch["truth"])).counts
    assert (counts["labelled"], counts["confirmed"]) == (3, 1)


@pytest.fixture(scope="module")
def models_of_format_2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with tarfile.open(FIXTURES / "models-format-2.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["classes", "numbers", "multi-label", "mlp", "text", "photographs", "cnn"])
def test_a_model_of_format_2_answers_as_it_did(name, models_of_format_2, monkeypatch):
    monkeypatch.chdir(models_of_format_2)
    with np.load(f"{name}/expected.npz") as expected:
        found = answers(load_model(name, device="cpu"), str(expected["items"]))
        assert found == pytest.approx(expected["answers"], rel=1e-3, abs=1e-3)
        assert expected["answers"].std(0).max() > 0.01


def test_the_fixtures_hold_every_part_that_a_head_can_store(models_of_format_2):
    stored = b"".join(path.read_bytes() for path in models_of_format_2.glob("*/model.safetensors"))
    assert [record for record in STORED_RECORDS if f'"{record.__name__}\\"'.encode() not in stored] == []
