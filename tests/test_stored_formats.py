"""What a release stored must open in every later one. A new format adds fixtures; these never change."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from adc_gym import Campaign, InputError, load_model
from adc_gym.experiments.result import Result
from adc_gym.tasks.models import Architecture

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_campaign_of_format_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / "campaign.db")) as connection:
        connection.executescript((FIXTURES / "campaign-format-1.sql").read_text())
    campaign = Campaign(tmp_path)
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


@pytest.mark.parametrize(
    "saved", json.loads((FIXTURES / "weights-format-1.json").read_text()), ids=["cnn", "table", "light"]
)
def test_the_built_in_networks_still_take_weights_of_format_1(saved):
    state = Architecture(**saved["architecture"])(pretrained=False).state_dict()
    assert {name: list(each.shape) for name, each in state.items() if "backbone" not in name} == saved["shapes"]
