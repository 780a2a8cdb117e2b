"""Small cases that have bitten the users of other active-learning tools, and that no other test file has."""

import numpy as np
import pandas as pd
import pytest
from box_files import write
from helpers import finish
from test_campaign import answered, pool, start

import adc_gym
from adc_gym.names import builtin_names


@pytest.mark.parametrize("picker", builtin_names("picker"))
def test_ten_candidates_at_two_positions_give_six_distinct_picks(picker):
    two = np.array([[0.5, 0.5], [0.9, 0.1]] * 5)
    stacked = np.stack([two, two[::-1]])
    picks = adc_gym.pick(
        picker, 6, probabilities=two, confidences=two, features=two, samples=stacked, uncertainties=stacked
    )
    assert len(set(picks)) == 6


def test_over_two_rounds_ids_are_the_data_sets_and_not_the_pools():
    ids = np.arange(60)
    task = adc_gym.task_from_arrays(ids[:, None] * 1.0, ids * 1.0, ids % 2)
    collection = finish(task, "equal", budget=24, picker="coreset", updates=4).episodes.simulation.collection
    assert collection.ids == collection.labels.tolist() == collection.inputs[:, 0].tolist()
    bought = adc_gym.pool(task, ["coreset"], budget=24, rounds=2, updates=4, seeds=[0]).results[0].collected
    assert len(set(bought["id"])) == 24 and bought["source"] == [str(each % 2) for each in bought["id"]]


def test_a_first_batch_of_one_class_and_a_class_that_comes_later(tmp_path):
    campaign = start(tmp_path)
    assert campaign.add(answered(campaign.next(20)).query("label == 'bus'")).training_error is None
    assert campaign.model().predict_proba(pool(5)).shape == (5, 2)
    campaign.add(answered(campaign.next(100)))
    assert set(campaign.model().predict(pool(50))) == {"bus", "car"}


def test_a_class_with_one_item_is_kept_and_unmeasured():
    frame = pd.DataFrame({"x": np.sin(np.arange(41.0)), "label": ["a", "b"] * 20 + ["rare"]})
    result = adc_gym.run(adc_gym.task_from_table(frame), updates=5)
    assert (result.counts["rare"], result.scores["rare"], result.model.classes) == (1, None, ["a", "b", "rare"])


def test_an_interrupted_campaign_equals_a_straight_one(tmp_path):
    straight, broken = (start(tmp_path / name, picker="margin") for name in "ab")
    for _ in range(2):
        straight.add(answered(straight.next(30)))
        adc_gym.Campaign(broken.folder).add(answered(adc_gym.Campaign(broken.folder).next(30)), train=False)
        adc_gym.Campaign(broken.folder).train()
    assert straight.status() == broken.status() and straight.next(30).items.equals(broken.next(30).items)


def test_uploaded_files_are_matched_without_their_prefix_unless_that_is_ambiguous(tmp_path):
    for name in ("camA/1.jpg", "camB/1.jpg", "camB/2.jpg"):
        write(tmp_path / "photos" / name, None)
    campaign = adc_gym.Campaign.init(tmp_path / "c", tmp_path / "photos", classes=["x", "y"], budget=3, model="none")

    def add(url):
        answer = {"result": [{"value": {"choices": ["y"]}}]}
        write(tmp_path / "back.json", [{"data": {"image": url}, "annotations": [answer]}])
        campaign.add(tmp_path / "back.json")

    add("/data/upload/3/0a1b2c3d-2.jpg")
    add("http://localhost:8080/data/local-files/?d=images/camA/1.jpg")
    assert set(campaign.labels()["item_id"]) == {"camB/2.jpg", "camA/1.jpg"}
    for url, message in [("/data/upload/3/0a1b2c3d-1.jpg", "may be 'cam"), ("camC/2.jpg", "not an item")]:
        with pytest.raises(adc_gym.InputError, match=message):
            add(url)
