"""No label is lost or charged twice, whatever happens. scripts/checks/ does this to real processes."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from shutil import copytree

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_campaign import answered, money, pool, start

from adc_gym import Campaign, InputError
from adc_gym.campaign import training


def test_a_failure_in_training_keeps_the_file(adc, monkeypatch):
    campaign = start("c")
    answered(campaign.next(20)).to_csv("batch.csv")
    with monkeypatch.context() as patch:
        patch.setattr(training, "make_task", lambda *_: 1 / 0)
        code, _, error = adc("campaign add c batch.csv")
    assert code == 1 and "labels are saved, but training failed" in error and money(campaign) == (20, 0, 280)
    assert "has not seen the latest labels" in str(campaign.status())
    assert adc("campaign add c batch.csv")[0] == 0 and "has not seen" not in str(campaign.status())


def test_a_full_disk_changes_nothing(tmp_path, monkeypatch):
    campaign, connect = start(tmp_path / "c", model="none"), sqlite3.connect
    answers = answered(campaign.next(150))

    def full(*arguments, **keywords):
        connection = connect(*arguments, **keywords)
        connection.execute("PRAGMA max_page_count = 1")  # It keeps the pages that it has.
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", full)
        for call in (lambda: campaign.add(answers), lambda: campaign.next(150, tmp_path / "batch.csv")):
            with pytest.raises(OSError, match="disk is full"):
                call()
    assert money(campaign) == (0, 150, 150) and [each.name for each in tmp_path.iterdir()] == ["c"]
    campaign.add(answers)
    assert money(campaign) == (150, 0, 150)


def test_commands_at_once_take_turns(tmp_path):
    start(tmp_path, model="none")
    with ThreadPoolExecutor(4) as threads:
        answers = pd.concat(threads.map(lambda _: answered(Campaign(tmp_path).next(50)), range(4)))
        receipts = list(threads.map(lambda _: Campaign(tmp_path).add(answers), range(4)))
    assert answers["item_id"].is_unique and sorted(each.counts["labelled"] for each in receipts) == [0, 0, 0, 200]
    assert money(Campaign(tmp_path)) == (200, 0, 100)


def test_nothing_is_written_over(tmp_path):
    campaign = start(tmp_path / "c", model="none")
    pool().to_csv(tmp_path / "pool.csv")
    for call in (lambda path: campaign.next(5, path), lambda path: campaign.export("labels", path), campaign.report):
        with pytest.raises(InputError, match="exists"):
            call(tmp_path / "pool.csv")
    with pytest.raises(InputError, match="already holds a campaign"):
        start(tmp_path / "c")
    assert money(campaign) == (0, 0, 300) and len(pd.read_csv(tmp_path / "pool.csv")) == 600


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return start(tmp_path_factory.mktemp("fresh"), pool(40), model="none", budget=45, prices={"hard": 2}).folder


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(["next", "next", "bus", "car", "skip", "release"]), st.integers(1, 15)),
        min_size=4,
        max_size=10,
    )
)
def test_the_accounts_add_up_in_any_order(fresh, tmp_path_factory, steps):
    campaign = Campaign(copytree(fresh, tmp_path_factory.mktemp("any") / "c"))
    asked, labelled = [], set()
    for step, size in steps:
        before = campaign.items().set_index("item_id")["state"]
        try:
            if step == "next":
                asked += (ids := campaign.next(size).items["item_id"].tolist())
                assert set(before[ids]) == {"unlabelled"}
            elif step == "release":
                campaign.release()
            else:
                campaign.add(pd.DataFrame({"item_id": asked[:size], "label": step}))
                labelled |= set(asked[:size] if step != "skip" else [])
        except InputError:
            assert campaign.items().set_index("item_id")["state"].equals(before)
        items = campaign.items()
        costs = items["source"].map({"easy": 1, "hard": 2}).groupby(items["state"]).sum()
        spent, pending, left = money(campaign)
        assert (spent, pending) == (
            costs.get("labelled", 0),
            costs.get("pending", 0),
        ) and left == 45 - spent - pending >= 0
        assert set(campaign.labels()["item_id"]) == labelled
