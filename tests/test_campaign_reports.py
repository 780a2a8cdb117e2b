"""What a campaign tells its manager: scores, forecasts, advice and doubtful labels."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from test_campaign import answered, pool, start

from adc_gym import Campaign
from adc_gym.campaign import training
from adc_gym.campaign.outlook import Outlook
from adc_gym.campaign.store import transaction
from adc_gym.campaign.summary import need_text

CAMERAS = ("a", "b", "c", "hard")


def accuracies(campaign, items):
    return pd.Series(campaign.model().predict(items) == items["truth"]).groupby(items["camera"]).mean()


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    campaign = start(tmp_path_factory.mktemp("played"), pool(2400, CAMERAS), budget=1000, prices={"a": 0.5})
    batches = []
    for _ in range(3):
        batches.append(campaign.next(120))
        campaign.add(answered(batches[-1]))
    return campaign.folder, batches


@pytest.fixture
def campaign(played, tmp_path):
    return Campaign(shutil.copytree(played[0], tmp_path / "c"))


def test_scores_are_those_of_the_current_model(campaign):
    status, true = campaign.status(), accuracies(campaign, pool(4000, CAMERAS, seed=1))
    assert status.worst == "hard" and "current model" in status.notes[0]
    for source in status.sources:
        assert source["low"] - 0.02 < true[source["source"]] < source["high"] + 0.02
        assert source["items"] == source["labels"] and source["high"] - source["low"] < 0.25
        assert [point["model_labels"] for point in source["history"]] == [120, 240, 360]


def test_every_source_is_in_every_batch_and_the_reasons_are_true(played):
    for batch in played[1][1:]:
        assert min(batch.counts.values()) >= 8 and max(batch.counts, key=batch.counts.get) == "hard"
        assert batch.reasons["hard"].startswith("the hardest") and batch.reasons["b"].startswith("easier than average")
    assert "goes from 29% to" in played[1][1].reasons["hard"]  # 30 of 3.5 times 30.


def test_two_items_do_not_sway_a_batch(tmp_path):
    campaign = start(tmp_path, pool(900, CAMERAS), model="none")
    campaign.add(first := answered(campaign.next(120)))
    scored = pd.concat([first[first["source"] != "a"], first[first["source"] == "a"][:2]])
    losses = scored[["item_id"]].assign(loss=np.where(scored["source"] == "a", 1.0, 0.4))
    counts = campaign.next(120, scores=losses).counts
    assert max(counts.values()) < 55 and min(counts.values()) > 15


def test_a_target_is_met_needs_labels_or_is_out_of_reach(campaign):
    hard = campaign.status().sources[3]
    assert "labels_to_target" not in hard
    campaign.set(target=0.3)
    status = campaign.status()
    assert status.advice == "stop" and {each["labels_to_target"]["estimate"] for each in status.sources} == {0}

    campaign.set(target=hard["score"] + 0.01, prices={"hard": 2.5})
    status = campaign.status()
    labels, costs = status.sources[3]["labels_to_target"], status.sources[3]["cost_to_target"]
    assert status.advice == "continue" and labels["low"] == 0 < labels["estimate"] == costs["estimate"] / 2.5
    assert f"need about {labels['estimate']} more labels" in str(status)

    campaign.set(target=0.9)
    hard = json.loads(json.dumps(asdict(campaign.status()), allow_nan=False))["sources"][3]
    assert hard["labels_to_target"] == {"estimate": None, "low": None, "high": None} and hard["limit"] == "model"


def outlook(scores, target=None, noisy=False):
    history = [
        {"model_labels": 500 * 2**number, "score": score, "low": score - 0.01, "high": score + 0.01}
        for number, score in enumerate(scores)
    ]
    source = {"source": "a", "price": 1, "unlabelled": 9000, "out": 0, "noisy": noisy, "history": history, "items": 99}
    source |= history[-1] | {"labels": history[-1]["model_labels"]}
    return Outlook([source], [{"compared": 0, "agreement": None, "difference": None}], target, True, 2, picks=True)


def test_the_advice_is_to_stop_once_the_curve_is_seen_to_be_flat():
    assert outlook([0.7, 0.7, 0.7, 0.7]).advise().advice == "stop"
    assert outlook([0.6, 0.68, 0.74, 0.79]).advise().advice == "continue"
    assert outlook([0.98]).advise().advice == "continue"
    assert outlook([0.7, 0.7, 0.7, 0.7], target=0.95, noisy=True).needs(0)["limit"] == "labels"


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [(0, None, "90 (may be none, or prove"), (5, None, "90 (at least 5; may prove"), (0, 300, "90 (0 to 300)")],
)
def test_a_forecast_says_which_of_its_ends_are_open(low, high, text):
    source = {"outlook": "reachable", "labels_to_target": {"estimate": 90, "low": low, "high": high}}
    assert need_text(source, "labels_to_target").startswith(text)


def test_a_new_source_is_not_given_up_before_it_has_labels():
    watched = outlook([0.5], target=0.99)
    assert watched.needs(0)["outlook"] == "out of reach"
    watched.sources[0] |= {"labels": 0, "items": 0, "unlabelled": 100}
    assert watched.needs(0)["outlook"] == "unknown"
    assert watched.needs(0)["limit"] is None


def test_your_test_items_give_the_scores_and_do_not_steer(tmp_path):
    tests = pd.concat([pool(100, ["hard"], seed=1), pool(5, ["easy"], seed=2)], ignore_index=True)
    campaign = start(tmp_path / "c", test_data=tests.assign(label=tests["truth"]))
    misled = start(tmp_path / "d", test_data=tests.assign(label="bus"))
    for each in (campaign, misled):
        each.add(answered(each.next(60)))
    easy, hard = campaign.status().sources
    assert (hard["origin"], hard["items"]) == ("test", 100)
    assert hard["score"] == pytest.approx(accuracies(campaign, tests)["hard"])
    assert (easy["origin"], easy["items"]) == ("estimate", 30)
    assert "30 labels and 5 test items" in str(campaign.status())
    assert campaign.next(40).reasons == misled.next(40).reasons


@pytest.mark.parametrize("model", ["head", "mlp"])
def test_wrong_labels_are_rechecked_first_and_once(tmp_path, model):
    data = pool(200, ["easy"]).assign(key=range(200))
    wrong = data["length"].nlargest(61).index[[20, 40, 60]]
    data["label"] = data["truth"].mask(data.index.isin(wrong), "bus")
    campaign = start(tmp_path, data, id_column="key", model=model, updates=200)
    suspects = campaign.status().suspects[:3]
    assert {(each["item_id"], each["label"], each["answer"]) for each in suspects} == {
        (str(key), "bus", "car") for key in wrong
    }
    batch = campaign.next(recheck=3)
    assert set(batch.items["item_id"].astype(int)) == set(wrong)
    campaign.add(batch.items.assign(label="bus", labeller="<i>second"))
    assert not set(campaign.next(recheck=3).items["item_id"].astype(int)) & set(wrong)
    assert not {each["item_id"] for each in campaign.status().suspects} & set(map(str, wrong))
    assert "100% on 3 items" in str(campaign.status())
    campaign.report(tmp_path / "report.html")
    assert "&lt;i&gt;second" in (tmp_path / "report.html").read_text()


def test_the_report_answers_the_questions_in_order(campaign, tmp_path):
    campaign.set(target=0.9)
    campaign.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    phrases = [
        "How good is it now?",
        "source is <b>hard</b>",
        "What will it take?",
        "<td>out of reach",
        "labels are wrong?",
    ]
    places = [page.index(phrase) for phrase in phrases]
    assert places == sorted(places)

    start(tmp_path / "new", target=0.9, model="none").report(tmp_path / "new.html")
    assert "Nothing has been measured yet" in (tmp_path / "new.html").read_text()


def rare_class(size, share, num_columns=5):
    """The class `bus` is rare, and plain to see in the first column."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(size, num_columns))).add_prefix("x")
    is_bus = rng.random(size) < share
    frame["x0"] += 4 * is_bus
    return frame.assign(camera="only", truth=np.where(is_bus, "bus", "car"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # A class of one item has no variance.
def test_an_estimator_is_not_judged_by_models_of_half_its_few_labels(tmp_path):
    items = rare_class(1500, 0.2, num_columns=20)
    campaign = start(tmp_path, items[:500], model="sklearn.naive_bayes:GaussianNB", metric="recall:bus")
    campaign.add(answered(campaign.next(60)))
    true = (campaign.model().predict(items[500:].query("truth == 'bus'")) == "bus").mean()
    (source,) = campaign.status().sources
    assert source["low"] < true < source["high"] and source["score"] == pytest.approx(true, abs=0.15)


@pytest.mark.parametrize("metric, true", [("balanced-accuracy", 0.5), ("macro-f1", 0.5), ("auc", 0.5)])
def test_a_class_that_no_label_has_shown_still_counts(tmp_path, metric, true):
    items = rare_class(400, 0.02)
    is_labelled = (items["truth"] == "car") & (items.index < 70)
    campaign = start(tmp_path, items.assign(label=items["truth"].where(is_labelled)), metric=metric, target=0.9)
    status = campaign.status()
    assert (
        status.sources[0]["score"] == pytest.approx(true, abs=0.05)
        and "all labels so far are of one" in status.reason.lower()
    )


def test_test_items_measure_your_own_model(adc):
    tests = pool(100, seed=1)
    campaign = start("c", model="none", test_data=tests.assign(label=tests["truth"]))
    campaign.add(answered(campaign.next(20)))
    assert "adc campaign score" in str(campaign.status())
    items = campaign.items()
    says_car = items["length"].astype(float) > 0
    probabilities = items[["item_id"]].assign(car=0.1 + 0.8 * says_car, bus=0.9 - 0.8 * says_car)
    is_right = (says_car == (items["truth"] == "car"))[items["state"] == "test"]
    expected = is_right.groupby(items["source"]).mean().tolist()

    def scores():
        assert {source["origin"] for source in campaign.status().sources} == {"test"}
        return [source["score"] for source in campaign.status().sources]

    assert campaign.next(20, scores=probabilities).counts == {"easy": 10, "hard": 10}
    assert scores() == pytest.approx(expected)
    items[items["state"] == "test"][["item_id"]].assign(loss=1.0 - is_right).to_csv("losses.csv")
    code, out, _ = adc("campaign score c losses.csv")
    assert code == 0 and "Measured your model on 100 test items" in out and campaign.status().metric == "your loss"
    assert scores() == pytest.approx([1 - each for each in expected])


def test_the_head_scores_all_of_a_large_first_batch_from_a_sample_of_each_half(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_MOST_LABELS_PER_HALF", 20)
    campaign = start(tmp_path)
    campaign.add(answered(campaign.next(120)))
    with transaction(tmp_path) as store:
        assert [row.seen for row in store.labelled_outputs()] == [20] * 120
