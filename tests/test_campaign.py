"""A campaign's day-to-day use, on a table."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adc_gym
from adc_gym import Campaign, InputError

CLASSES = ["bus", "car"]


def pool(size=600, cameras=("easy", "hard"), seed=0):
    """The camera `hard` hides the class in noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"camera": rng.choice(cameras, size), "truth": rng.choice(CLASSES, size)})
    signal = np.where(frame["truth"] == "car", 1, -1) * np.where(frame["camera"] == "hard", 0.3, 3)
    return frame.assign(length=(signal + rng.normal(size=size)).round(4), lane=rng.choice(["left", "right"], size))


def start(folder, data=None, **options):
    settings = {
        "source_column": "camera",
        "classes": CLASSES,
        "budget": 300,
        "updates": 40,
        "columns": {"truth": "ignore"},
    }
    return Campaign.init(folder, pool() if data is None else data, **settings | options)


def answered(batch):
    return batch.items.assign(label=batch.items["truth"])


def money(campaign):
    status = campaign.status()
    return status.spent, status.pending, status.left


@pytest.fixture
def campaign(tmp_path):
    return start(tmp_path / "c")


def test_the_first_day_on_the_command_line(adc, tmp_path):
    pool().to_csv("pool.csv", index=False)
    code, out, error = adc(
        "campaign init c --data pool.csv --source-column camera --classes car,bus --budget 250",
        "--updates 40 --columns truth=ignore",
    )
    assert code == 0 and "length (numeric), lane (categorical)" in out, error
    assert "not measured yet" in adc("campaign next c --count 100 --out batch.csv")[1]
    batch = pd.read_csv("batch.csv", dtype=str)
    assert list(batch) == ["item_id", "source", "camera", "truth", "length", "lane", "label"]
    assert batch["label"].isna().all() and batch["source"].value_counts().tolist() == [50, 50]

    batch["label"] = [*batch["truth"][:85].str.upper(), *["Skip"] * 5, *[None] * 10]
    batch.assign(label=batch["label"].where(batch.index != 6, "cra")).to_csv("batch.csv", index=False)
    code, _, error = adc("campaign add c batch.csv")
    assert code == 2 and "row 7, column 'label': 'cra' is not a class" in error
    assert json.loads(adc("campaign status c --json")[1])["spent"] == 0
    batch.sample(frac=1, random_state=0).to_csv(
        "batch.csv", index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    )
    assert "may hold labels that were never added" in adc("campaign next c --count 9 --out batch.csv")[2]
    assert "85 new labels, 5 skipped, 10 without a label yet" in adc("campaign add c batch.csv")[1]
    assert "0 new labels, 90 already known" in adc("campaign add c batch.csv")[1]

    shutil.move("c", "moved")
    Path("pool.csv").unlink()
    status = json.loads(adc("campaign status moved --json --html report.html")[1])
    assert (status["spent"], status["pending"], status["left"], status["worst"]) == (85, 10, 155, "hard")
    assert "the hardest source" in adc("campaign next moved --count 100 --out batch.csv")[1]
    second = pd.read_csv("batch.csv")
    assert (second["source"] == "hard").mean() > 0.7 and not set(second["item_id"]) & set(batch["item_id"])
    assert adc("campaign rewrite moved --batch 1 --out late.csv")[0] == 0
    assert set(pd.read_csv("late.csv")["item_id"]) == set(batch["item_id"][90:])
    assert "Released 100" in adc("campaign release moved --batch 2")[1]
    assert (
        adc("campaign export moved --labels labels.csv --model model --items items.csv --history history.csv")[0] == 0
    )
    labels = pd.read_csv("labels.csv")
    assert len(labels) == 85 and (labels["label"] == labels["truth"]).all()
    assert pd.read_csv("items.csv")["state"].value_counts().to_dict() == {
        "unlabelled": 500,
        "labelled": 85,
        "pending": 10,
        "skipped": 5,
    }
    easy = pool(seed=1).query("camera == 'easy'")
    assert (adc_gym.load_model("model").predict(easy) == easy["truth"]).mean() > 0.9


def test_a_bad_row_changes_nothing(campaign):
    answers = answered(campaign.next(20))
    twice = pd.concat([answers, answers[:1].assign(label="bus"), answers[:1].assign(label="car")], ignore_index=True)
    for bad, message in [
        (answers.replace({answers["item_id"][19]: "x1"}), "row 19: 'x1' is not an item"),
        (twice, "different labels"),
    ]:
        with pytest.raises(InputError, match=message):
            campaign.add(bad)
        assert money(campaign) == (0, 20, 280) and "labelled" not in set(campaign.history()["action"])


def test_a_correction_is_free_and_an_old_file_does_not_undo_it(campaign):
    first = campaign.next(20).items.assign(label="bus")
    campaign.add(first)
    assert campaign.add(first[:1].assign(label="car")).counts["corrected"] == 1
    assert campaign.add(first).counts["outdated"] == 1 and (campaign.labels()["label"] == "car").sum() == 1
    assert campaign.add(first.assign(label="skip")).counts["known"] == 20
    campaign.add(first, revert=True)
    history = campaign.history()
    assert history["label"][history["item_id"] == first["item_id"][0]].dropna().tolist() == ["bus", "car", "bus"]
    assert money(campaign) == (20, 0, 280)


def test_prices_and_the_budget(tmp_path):
    campaign = start(tmp_path, budget=10.5, prices={"hard": 2.5}, model="none")
    first = campaign.next(100)
    assert sum(money(campaign)[:2]) > 9.5 and "uses up the budget" in first.notes[0]
    with pytest.raises(InputError, match="budget is used up"):
        campaign.next(1)
    campaign.release()
    assert money(campaign) == (0, 0, 10.5)
    campaign.add(answered(second := campaign.next(100)))
    with pytest.raises(InputError, match=r"over the budget of 10\.5"):  # The released batch comes back after all.
        campaign.add(answered(first))
    campaign.set(budget=30, prices={"hard": 100})
    campaign.add(answered(first))
    labels = campaign.labels()
    assert set(labels["item_id"]) == {*first.items["item_id"], *second.items["item_id"]}
    assert money(campaign)[0] == np.where(labels["source"] == "hard", 2.5, 1).sum()


def test_items_still_out_count_and_a_small_source_runs_dry(tmp_path):
    campaign = start(tmp_path, pd.concat([pool(200), pool(3, ["tiny"])]), model="none")
    batches = [campaign.next(1) for _ in range(9)]
    assert pd.concat([each.items for each in batches])["source"].value_counts().tolist() == [3, 3, 3]
    assert "no more items" in campaign.next(8).reasons["tiny"]


def test_more_items_sources_and_classes(campaign):
    campaign.add(answered(campaign.next(60)))
    before = campaign.items()["item_id"].tolist()
    assert "Added 0 items" in str(campaign.extend(pool()[::-1]))
    campaign.extend(pool(50, ["new"], seed=1).assign(lane="middle", length="1,5"), decimal=",")
    campaign.set(classes=["tram"])
    batch = campaign.next(40)
    assert campaign.items()["item_id"][:600].tolist() == before and batch.counts["new"] >= 10
    assert campaign.add(batch.items.assign(label="tram")).training_error is None
    assert campaign.model().classes == ["bus", "car", "tram"]
    assert campaign.status().sources[2]["score"] > 0.7  # The new model has learnt that they are trams.


def test_labels_that_the_pool_has_are_charged_and_scored_out_of_sample(tmp_path):
    data = pool().assign(
        label=lambda frame: frame["truth"].where(frame.index < 200), split=["train"] * 550 + ["test"] * 50
    )
    status = start(tmp_path / "c", data, classes=None, updates=200).status()
    easy, hard = status.sources
    assert status.spent == 200 and easy["unlabelled"] + hard["unlabelled"] == 350
    assert easy["score"] > 0.9 and 0.4 < hard["low"] < hard["score"] < hard["high"] < 0.8
    with pytest.raises(InputError, match="over the budget"):
        start(tmp_path / "d", data, budget=100)
    assert start(tmp_path / "d", data).status().left == 100


def test_a_noisy_source_is_flagged(tmp_path):
    rng, names = np.random.default_rng(0), list("abcde")
    codes = rng.integers(5, size=1200)
    data = pd.DataFrame(np.eye(5)[codes] * 4 + rng.normal(size=(1200, 5)), columns=list("vwxyz"))
    data = data.assign(camera=rng.choice(["clean", "noisy"], 1200), truth=np.array(names)[codes])
    campaign = start(tmp_path, data, classes=names, budget=600, updates=100, agent="equal")
    for _ in range(3):
        batch = answered(campaign.next(200))
        campaign.add(
            batch.assign(
                label=batch["label"].mask(
                    (batch["source"] == "noisy") & (rng.random(200) < 0.5), rng.choice(names, 200)
                )
            )
        )
    status = campaign.status()
    assert [each["noisy"] for each in status.sources] == [False, True] and "of noisy look random" in status.notes[-1]


def test_a_picker_does_not_bias_the_estimate(tmp_path):
    campaign = start(tmp_path, pool(2000, ["hard"]), picker="margin", updates=100)
    campaign.add(answered(campaign.next(100)))
    model, batch = campaign.model(), answered(campaign.next(40))
    assert np.median(np.abs(model.predict_proba(batch)[:, 0] - 0.5)) < 0.02
    campaign.add(batch)
    unseen, (source,) = pool(2000, ["hard"], seed=1), campaign.status().sources
    assert source["low"] < (campaign.model().predict(unseen) == unseen["truth"]).mean() < source["high"]


def test_regression_with_decimal_commas(tmp_path):
    campaign = start(tmp_path / "c", classes=None, kind="regression", updates=150)
    for _ in range(2):
        items = campaign.next(80).items
        items.assign(label=items["length"].astype(float) * 100).to_csv(tmp_path / "b.csv", sep=";", decimal=",")
        campaign.add(tmp_path / "b.csv")
    status, labels = campaign.status(), campaign.labels()
    assert np.allclose(labels["label"].astype(float), labels["length"].astype(float) * 100)
    assert status.metric == "RMSE" and all(each["low"] < each["score"] < each["high"] < 60 for each in status.sources)


def test_your_own_trainer(tmp_path):
    campaign = start(tmp_path, pool().assign(key=range(600)), model="none", id_column="key", picker="margin")
    campaign.add(first := answered(campaign.next(40)))
    losses = pd.DataFrame({"item_id": first["item_id"], "loss": np.where(first["source"] == "easy", 2.0, 0.1)})
    assert campaign.next(40, scores=losses).counts["easy"] > 30
    assert campaign.status().metric == "your loss" and campaign.status().worst == "easy"
    car = np.where(np.arange(600) % 3 == 0, 0.55, 0.99)
    probabilities = pd.DataFrame({"item_id": range(600), "car": car, "bus": 1 - car})
    campaign.add(answered(campaign.next(8)))
    batch = campaign.next(40, scores=probabilities)
    assert (batch.items["item_id"].astype(int) % 3 == 0).mean() > 0.7 and "passed over" in batch.notes[0]
    campaign.add(batch.items.assign(label="car"))
    assert {each["score"] for each in campaign.status().sources} <= {1, None} and campaign.status().metric == "accuracy"
    with pytest.raises(InputError, match="softmax"):
        campaign.next(1, scores=probabilities.assign(car=3.0))


def test_ids_that_a_spreadsheet_would_change_or_that_clash_are_refused(tmp_path):
    for ids, message in [(["007", "7"], "survive"), (["MAR1", "a"], "survive"), (["a", "a"], "earlier row")]:
        with pytest.raises(InputError, match=message):
            start(tmp_path, pool(2).assign(key=ids), id_column="key")
    campaign = start(tmp_path, pool(30).assign(key=range(30)), id_column="key")
    assert "Added 0" in str(campaign.extend(pool(30).assign(key=range(30))))
    with pytest.raises(InputError, match="belongs to another item"):
        campaign.extend(pool(30, seed=1).assign(key=range(30)))


def test_users_text_stays_text(tmp_path):
    name = '=cmd|"<script>x</script>"'
    data = pd.DataFrame({"camera": name, "text": [f"@SUM(A{i}) is a café text" for i in range(9)]})
    campaign = start(tmp_path / "<b>", data, classes=["-1", "+a"], columns=None)
    campaign.next(4, tmp_path / "batch.csv")
    batch = pd.read_csv(tmp_path / "batch.csv")
    assert batch["source"][0] == f"'{name}" and batch["text"][0].startswith("'@SUM")
    campaign.add(batch.assign(label=["'+a", "+a", -1, -1]))
    campaign.export("labels", tmp_path / "labels.csv")
    assert pd.read_csv(tmp_path / "labels.csv")["label"].tolist() == ["'+a", "'+a", "-1", "-1"]
    campaign.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "&lt;b&gt;" in page


def test_the_model_is_rebuilt_from_the_labels_alone(campaign):
    campaign.add(answered(campaign.next(30)))
    before = campaign.model().predict_proba(pool(20))
    with closing(sqlite3.connect(campaign.folder / "campaign.db")) as connection:
        connection.executescript("DELETE FROM model; DELETE FROM scores; DELETE FROM facts WHERE name != 'setup'")
    assert np.array_equal(campaign.model().predict_proba(pool(20)), before)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"classes": None}, "give --classes"),
        ({"source_column": None}, "name the --source-column"),
        ({"source_column": "cam"}, "no column 'cam'"),
        ({"agent": "rambo", "model": "none"}, "rambo"),
        ({"model": "cnn"}, "needs images"),
        ({"picker": "box-entropy"}, "for detection"),
        ({"prices": {"nowhere": 2}}, "the sources are"),
        ({"budget": -1}, "budget must be"),
    ],
)
def test_mistakes_are_found_at_the_start(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        start(tmp_path, **options)
    with pytest.raises(InputError, match="campaign init"):
        Campaign(tmp_path)


def test_a_pool_saved_again_is_not_added_or_charged_again(tmp_path):
    data = pool(40).assign(label=lambda frame: frame["truth"].where(frame.index > 2, "Skip"))
    data.assign(label=data["label"].mask(data.index == 5, data["label"].str.title())).to_csv(
        tmp_path / "a.csv", index=False, float_format="%.6f"
    )
    campaign = start(tmp_path / "c", tmp_path / "a.csv", classes=None, model="none")
    assert "Added 0 items" in str(campaign.extend(data.assign(note="new"))) and money(campaign) == (37, 0, 263)
    assert campaign.labels()["label"].nunique() == 2
    with pytest.raises(InputError, match="gives other labels"):
        campaign.extend(data.assign(label="car"))


def test_one_early_label_does_not_replace_a_score(campaign):
    campaign.set(picker="random", agent="equal")
    campaign.add(answered(campaign.next(100)))
    before = campaign.status().sources[1]
    wrong = campaign.next(100).items.query("source == 'hard'")[:1].assign(label="bus")
    campaign.add(wrong)
    assert campaign.status().sources[1]["score"] == pytest.approx(before["score"], abs=0.05)


def test_the_first_batch_is_even_over_many_sources(tmp_path):
    campaign = start(tmp_path, pool(9000, [f"c{i}" for i in range(300)]), model="none", budget=2000)
    assert set(campaign.next(1500).counts.values()) == {5}


def test_a_carriage_return_survives_and_a_labellers_column_is_not_written_over(tmp_path):
    campaign, file = start(tmp_path / "c", pool(9).assign(lane="a\rb"), model="none"), tmp_path / "b.csv"
    campaign.next(3, file)
    assert campaign.add(file).counts["blank"] == 3
    pd.read_csv(file).assign(second_opinion="car").to_csv(file, index=False, lineterminator="\r\n")
    with pytest.raises(InputError, match="'second_opinion' would be lost"):
        campaign.next(3, file)


@pytest.mark.parametrize("command", ["campaign init c --budget 99 --model none", "run"])
@pytest.mark.parametrize("others, options", [(["effect"], ""), (["a", "b"], "--metric recall:null"), ([], "")])
def test_an_error_that_follows_from_a_guessed_mark_says_how_to_undo_the_guess(adc, command, others, options):
    labels = np.resize(["null", *others], 60)
    pd.DataFrame({"x": np.arange(60) % 7, "source": "only", "label": labels}).to_csv("pool.csv", index=False)
    code, _, error = adc(command, "--data pool.csv", options)
    assert code == 2 and "'null'; if it is one, pass --missing-label ''" in error


def test_a_misspelt_setting_is_named(campaign):
    with pytest.raises(InputError, match="unknown setting 'buget'"):
        campaign.set(buget=500)
