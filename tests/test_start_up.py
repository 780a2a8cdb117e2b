"""What keeps a short command short: the libraries that it does without, and the batch that `add` prepares."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
from test_campaign import answered, pool, start

from adc_gym import Campaign
from adc_gym.campaign import planning

SLOW = ["matplotlib", "onnxruntime", "sklearn", "timm", "torch", "torch._dynamo", "torchvision", "transformers"]
LIST_IMPORTS = f"""
import contextlib, io, sys
from adc_gym.cli.main import main

for line in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(line.split()) == 0
    print(*[name for name in {SLOW} if name in sys.modules])
"""


@pytest.fixture
def prepared(adc):
    """A campaign in the folder `c`, after a batch of 40 on the command line."""
    campaign = start("c")
    answered(campaign.next(40)).to_csv("answers.csv")
    assert adc("campaign add c answers.csv")[0] == 0
    return campaign


def test_each_command_imports_only_the_slow_libraries_that_it_needs(prepared):
    pool(100).to_csv("pool.csv", index=False)
    imported_by_then = {
        "campaign status c --html report.html": "",
        "campaign export c --labels labels.csv --items items.csv --history history.csv --model model": "",
        "campaign next c --count 40 --out batch.csv": "",
        "campaign rewrite c --out batch.csv": "",
        "campaign release c": "",
        "campaign next c --count 7 --out batch.csv": "torch",
        "predict c --data pool.csv --out predictions.csv": "torch",
        "campaign train c": "sklearn torch",
        "run --data pool.csv --label-column truth --source-column camera --steps 1": "matplotlib sklearn torch",
    }
    printed = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS, *imported_by_then], text=True)
    assert dict(zip(imported_by_then, printed.splitlines(), strict=True)) == imported_by_then


def test_a_prepared_batch_is_the_one_that_would_have_been_chosen(prepared, monkeypatch):
    unprepared = Campaign(shutil.copytree("c", "copy"))
    unprepared.set(budget=300)
    expected = unprepared.next(40)
    assert prepared.status().pending == 0
    with monkeypatch.context() as patch:
        patch.setattr(planning, "plan_batch", None)
        batch = prepared.next(40)
    assert str(batch) == str(expected)
    pd.testing.assert_frame_equal(batch.items, expected.items)
    pd.testing.assert_frame_equal(prepared.next(40).items, unprepared.next(40).items)
    for campaign in (prepared, unprepared):
        campaign.add(answered(batch))
    assert prepared.status().sources == unprepared.status().sources


def test_any_change_drops_the_prepared_batch(prepared):
    first = Campaign(shutil.copytree("c", "copy")).next(40).items["item_id"][0]
    prepared.skip([first])
    assert first not in prepared.next(40).items["item_id"].tolist()


def test_the_last_labels_are_added_though_no_batch_can_follow(adc):
    answered(start("c", budget=20).next(20)).to_csv("answers.csv")
    assert adc("campaign add c answers.csv") == (0, "20 new labels\n", "")
