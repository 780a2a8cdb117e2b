"""A campaign's default metric sees a rare class."""

import numpy as np
import pandas as pd
import pytest

from adc_gym import Campaign


@pytest.mark.parametrize(
    ("threshold", "counts", "metric"),
    [
        (1.6, [45, 45], "balanced-accuracy"),  # The second batch is picked near the boundary, where both are common.
        (9.0, [60], "balanced-accuracy"),  # The rare class has not come up yet.
        (0.0, [45, 45], "accuracy"),
    ],
)
def test_the_metric_follows_the_pool_and_not_the_picks(threshold, counts, metric, tmp_path):
    pool = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 2)), columns=["p", "q"]).assign(source="a")
    campaign = Campaign.init(tmp_path / "campaign", pool, classes=["no", "yes"], budget=200)
    for count in counts:
        items = campaign.next(count).items
        campaign.add(items.assign(label=np.where(items["p"].astype(float) > threshold, "yes", "no")))
    assert campaign.status().metric == metric


@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_class_that_is_rare_in_one_source_alone_is_seen(is_added_later, tmp_path):
    pool = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 2)), columns=["p", "q"])
    pool["source"] = ["a", "b", "skewed"] * 300
    is_skewed = pool["source"] == "skewed"
    pool.loc[is_skewed, "p"] -= 1.7
    first = pool[~is_skewed] if is_added_later else pool
    campaign = Campaign.init(tmp_path / "campaign", first, classes=["no", "yes"], budget=300, agent="equal")

    def label(count):
        items = campaign.next(count).items
        campaign.add(items.assign(label=np.where(items["p"].astype(float) > 0, "yes", "no")))

    if is_added_later:
        label(120)
        assert campaign.status().metric == "accuracy"
        campaign.extend(pool[is_skewed])
    label(90)
    label(60)
    assert campaign.status().metric == "balanced-accuracy"
