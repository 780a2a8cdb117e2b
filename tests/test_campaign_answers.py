"""Several answers to one item, re-checks, suggestions and test items."""

import json

import numpy as np
import pandas as pd
import pytest
from box_files import write_cameras
from helpers import write_images
from test_campaign import CLASSES, answered, money, pool, start

from adc_gym import Campaign, InputError
from adc_gym.campaign import recheck
from adc_gym.campaign.answers import confirmed_items
from adc_gym.campaign.store import transaction
from adc_gym.tasks.detection import scores


def say(campaign, id, revert=False, **labels):
    """Each labeller's answer to one item; `nobody` gives no name. Returns the outcome and the label."""
    names = [name.replace("nobody", "") for name in labels]
    receipt = campaign.add(pd.DataFrame({"item_id": id, "Annotator": names, "label": labels.values()}), revert=revert)
    (outcome,) = (name for name, count in receipt.counts.items() if count)
    return outcome, campaign.labels().set_index("item_id")["label"][id]


def test_the_majority_decides_until_someone_corrects_it(tmp_path):
    campaign = start(tmp_path, model="none")
    id = campaign.next(2).items["item_id"][0]
    assert say(campaign, id, ann="bus", bo="bus", cy="car") == ("labelled", "bus")
    assert say(campaign, id, ANN="bus", cy="car") == ("known", "bus")
    agreement = campaign.agreement()
    assert [(each["labeller"], each["agreement"]) for each in agreement["labellers"]] == [
        ("ann", 0.5),
        ("bo", 0.5),
        ("cy", 0),
    ]
    assert [each["agreement"] for each in agreement["sources"] if each["compared"]] == [pytest.approx(1 / 3)]
    assert say(campaign, id, di="car") == ("corrected", "car")  # A tie goes to the newest.
    assert say(campaign, id, ed="bus") == ("corrected", "bus")
    assert say(campaign, id, cy="car") == ("outdated", "bus")
    assert say(campaign, id, cy="car", revert=True) == ("corrected", "car")
    assert say(campaign, id, flo="bus") == ("outvoted", "car")
    assert money(campaign) == (1, 1, 298)
    with pytest.raises(InputError, match="different labels"):
        campaign.add(pd.DataFrame({"item_id": id, "labeller": "ann", "label": CLASSES}))


def test_numbers_take_the_median_and_a_changed_mind_replaces_an_answer(tmp_path):
    campaign = start(tmp_path, model="none", kind="regression", classes=None)
    id = campaign.next(1).items["item_id"][0]
    assert say(campaign, id, ann=5.0, bo=6.0, cy=500.0) == ("labelled", 6)
    assert say(campaign, id, cy=4.0) == ("corrected", 5)
    assert [each["difference"] for each in campaign.agreement()["labellers"]] == [1, 1.5, 1.5]
    assert say(campaign, id, nobody=9.0) == ("corrected", 9)
    for typed in ("5'11", "1 2"):
        with pytest.raises(InputError, match="not a number"):
            say(campaign, id, ann=typed)


def test_a_recheck_finds_wrong_labels_and_costs_nothing(tmp_path):
    campaign = start(tmp_path / "c", pool(200, ["easy"]))
    first = answered(campaign.next(60))
    first.loc[:2, "label"] = first["truth"][:3].map({"bus": "car", "car": "bus"})
    campaign.add(first)
    again = campaign.next(recheck=5, out=tmp_path / "again.csv")
    assert set(first["item_id"][:3]) < set(again.items["item_id"]) and again.items["label"].isna().all()
    assert campaign.add(first).counts["known"] == 60 and campaign.status().outstanding[0]["items"] == 5
    counts = campaign.add(answered(again)).counts
    assert (counts["corrected"], counts["confirmed"]) == (3, 2) and not campaign.status().outstanding
    assert campaign.add(answered(again)).counts["known"] == 5 and campaign.add(first).counts["outdated"] == 3
    assert campaign.labels().eval("label == truth").all() and money(campaign) == (60, 0, 240)
    assert campaign.agreement()["sources"][0]["agreement"] == pytest.approx(0.4)
    with transaction(campaign.folder) as store:
        assert len(confirmed_items(store)) == 5


def test_a_running_export_answers_a_recheck_only_with_a_new_task(tmp_path, monkeypatch):
    monkeypatch.setattr(recheck, "doubtful_items", lambda store, count: [store.training_labels()[0].item])
    campaign = start(tmp_path / "c", model="none")

    def add(ids):
        done = [{"completed_by": 1, "result": [{"value": {"choices": ["bus"]}}]}]
        (tmp_path / "e.json").write_text(json.dumps([{"data": {"item_id": id}, "annotations": done} for id in ids]))
        return campaign.add(tmp_path / "e.json").counts["confirmed"]

    ids = campaign.next(3).items["item_id"].tolist()
    add(ids)
    campaign.next(recheck=1)
    campaign.release()
    again = campaign.next(recheck=1).items["item_id"].tolist()
    assert [add(ids), add(ids + again), add(ids + again)] == [0, 1, 0]


@pytest.mark.parametrize("picker", ["random", "margin"])
def test_suggestions_are_no_labels_and_spare_the_items_that_measure(tmp_path, picker):
    campaign = start(tmp_path / "c", picker=picker)
    first = campaign.next(20, suggest=True)
    assert first.items["suggestion"].isna().all()
    campaign.add(answered(first))
    model = campaign.model()
    campaign.next(40, tmp_path / "batch.csv", suggest=True)
    batch = pd.read_csv(tmp_path / "batch.csv")
    suggested = batch.dropna(subset="suggestion")
    assert 28 <= len(suggested) <= 30 and suggested["suggestion"].tolist() == model.predict(suggested).tolist()
    campaign.rewrite(tmp_path / "tasks.json", suggest=True)
    tasks = json.loads((tmp_path / "tasks.json").read_text())
    choices = [task["predictions"][0]["result"][0]["value"]["choices"] for task in tasks if "predictions" in task]
    assert np.ravel(choices).tolist() == suggested["suggestion"].tolist()
    for name in ("batch.csv", "tasks.json"):
        assert campaign.add(tmp_path / name).counts["blank"] == 40
    campaign.add(batch.assign(label=batch["truth"]), train=False)
    with transaction(campaign.folder) as store:
        measuring = {row.item for row in store.labelled_outputs() if row.random}
        assert measuring.isdisjoint(map(store.item_number, suggested["item_id"]))


def test_suggested_boxes_come_back_as_they_went(tmp_path, untrained_timm, monkeypatch):
    monkeypatch.setattr(scores, "CONFIDENT", 0)
    write_cameras(tmp_path / "data", 3)
    for name in ("0", "1"):
        (tmp_path / f"data/labels/north/{name}.txt").unlink()
    campaign = Campaign.init(tmp_path / "c", tmp_path / "data", budget=9, updates=2, image_size=64)
    batch = campaign.next(2, tmp_path / "tasks.json", suggest=True).items.dropna(subset="suggestion")
    tasks = [task for task in json.loads((tmp_path / "tasks.json").read_text()) if "predictions" in task]
    (tmp_path / "e.json").write_text(json.dumps([task | {"annotations": task["predictions"]} for task in tasks]))
    assert campaign.add(tmp_path / "e.json", train=False).counts["labelled"] == 1
    (id, suggestion), *_ = batch[["item_id", "suggestion"]].to_numpy()
    corners = np.array([box[1:5] for box in suggestion])
    label = campaign.labels().set_index("item_id")["label"][id]
    assert label and all(np.abs(corners - box[1:5]).max(1).min() < 1e-5 for box in label)


def test_test_items_are_never_sold_charged_or_trained_on(tmp_path):
    data = pool(40).assign(split=["train", "train", "train", "val"] * 10)
    data["label"] = data["truth"].where(data["split"] == "val")
    extra = pool(6, seed=1).assign(label=lambda rows: rows["truth"], id=range(6))
    options = {"model": "none", "id_column": "id", "classes": None}
    campaign = start(tmp_path, data.assign(id=range(40)), test_data=extra, **options)
    tests = campaign.items().query("state == 'test'")
    assert len(tests) == 16 and tests["label"].isna().all() and money(campaign) == (0, 0, 300)
    batch = campaign.next(99)
    assert len(batch.items) == 30 and set(batch.items["split"]) == {"train"}
    assert "Added 0 items" in str(campaign.extend(data.assign(id=range(40))))
    right = tests["truth"].iloc[0]
    wrong = pd.DataFrame({"item_id": tests["item_id"][:1], "label": {"bus": "car", "car": "bus"}[right]})
    assert campaign.add(wrong).counts["corrected"] == 1 and money(campaign) == (0, 30, 270)
    campaign.skip(tests["item_id"][1:2])
    with transaction(tmp_path) as store:
        numbers = {row.item for row in store.test_labels()}
        assert len(numbers) == 15 and numbers.isdisjoint(store.first_items(99)) and not store.training_labels()


def test_a_test_file_that_is_part_of_the_pool_or_of_other_sources(tmp_path):
    data = pool(30)
    campaign = start(tmp_path / "c", data, test_data=data[:10].assign(label=data["truth"]), model="none")
    assert len(campaign.next(99).items) == 20
    with pytest.raises(InputError, match="those of the pool are"):
        start(tmp_path / "d", data, test_data=data.assign(label=data["truth"], camera="west"))
    with pytest.raises(InputError, match=r"0\.9"):
        campaign.set(target=90)


def test_folders_of_test_images_and_a_source_that_has_only_those(tmp_path):
    for folder in ("data/train/north", "data/test/north", "more/north", "more/south"):
        write_images(tmp_path / folder, 2)
    options = {"classes": ["dark", "light"], "budget": 9, "updates": 2}
    (tmp_path / "data/train/north/dark/0.png").rename(tmp_path / "data/train/north/new.png")
    campaign = Campaign.init(tmp_path / "c", tmp_path / "data", test_data=tmp_path / "more", **options)
    assert campaign.started.training_error is None and "test items only: 'south'" in str(campaign.started)
    assert campaign.items()["state"].value_counts().to_dict() == {"test": 12, "labelled": 3, "unlabelled": 1}
    assert campaign.next(5).counts == {"north": 1, "south": 0}
