"""The contract of every agent in a campaign."""

import random

import numpy as np
import pandas as pd
import pytest
from test_campaign import answered, money, pool, start

from adc_gym import Campaign
from adc_gym.agents.equal import Equal
from adc_gym.agents.rambo import RamboAgent
from adc_gym.names import builtin_names

CAMERAS = ("a", "b", "c", "hard")


def after_one_batch(folder, agent, **options):
    campaign = start(folder, pool(900, CAMERAS), agent=agent, **options)
    campaign.add(answered(campaign.next(80)))
    return campaign


@pytest.mark.parametrize("agent", builtin_names("agent"))
def test_a_batch_in_pieces_is_split_like_a_whole_one(agent, tmp_path):
    whole, pieces = (after_one_batch(tmp_path / name, agent, budget=200) for name in ("whole", "pieces"))
    batches = [Campaign(pieces.folder).next(1) for _ in range(12)]
    assert not any(batch.notes for batch in batches)
    in_pieces, at_once = pd.DataFrame([batch.counts for batch in batches]).sum().to_dict(), whole.next(12).counts
    assert in_pieces == at_once or agent == "rambo"  # It also looks at the items that are out.

    assert whole.add(answered(whole.next(60))).training_error is None
    assert len(whole.next(999).items) == 48 and money(whole) == (140, 60, 0)


@pytest.mark.parametrize("picker", ["random", "margin"])
def test_rambo_keeps_its_utility_model_across_commands(picker, tmp_path, monkeypatch):
    campaign = after_one_batch(tmp_path, "rambo", picker=picker)
    campaign.next(2)
    monkeypatch.setattr(RamboAgent, "_fit", None)
    monkeypatch.setattr(Equal, "act", None)
    assert campaign.next(8).counts["hard"] > 4


def test_epsilon_greedy_goes_on_to_exploit_across_commands(tmp_path):
    campaign = after_one_batch(tmp_path, "epsilon-greedy")
    assert sum(campaign.next(1).counts["hard"] for _ in range(30)) > 22


def test_spending_is_what_was_paid_whatever_the_prices_are_now(tmp_path):
    campaign = start(tmp_path, agent="equal", model="none", budget=1000)
    campaign.add(answered(campaign.next(100)))
    campaign.set(prices={"hard": 3})
    assert campaign.next(100).counts == {"easy": 75, "hard": 25}


class Turns:
    favourite = 0

    def reset(self, context):
        self.turn, self.prices, self.start = 0, context.prices, self.favourite

    def act(self, observation):
        self.turn += 1
        return int(self.prices.argmax()) if self.prices.max() > 1 else (self.start + self.turn) % 4


def test_your_agent_keeps_what_it_learnt_and_hears_of_new_constants_and_prices(tmp_path, monkeypatch):
    campaign = after_one_batch(tmp_path, "test_campaign_agents:Turns", model="none")

    def next_source():
        return int(np.argmax([*campaign.next(1).counts.values()]))

    assert [next_source() for _ in range(3)] == [1, 2, 3]
    monkeypatch.setattr(Turns, "favourite", 2)
    assert next_source() == 2
    campaign.set(prices={"a": 2})
    assert next_source() == 0


class KeepsItsContext:
    def reset(self, context):
        self.context, self.draws = context, random.Random(int(context.rng.integers(10**6)))

    def act(self, observation):
        return int(self.context.prices.argmax()) if self.context.prices.max() > 1 else self.draws.randrange(4)


def test_an_agent_that_keeps_its_context_draws_on_and_hears_of_new_prices(tmp_path):
    campaign = after_one_batch(tmp_path, "test_campaign_agents:KeepsItsContext", model="none")
    assert len({str(campaign.next(1).counts) for _ in range(12)}) > 2
    campaign.set(prices={"c": 2})
    assert campaign.next(3).counts["c"] == 3


class KeepsATable:
    def act(self, observation):
        self.seen = pd.DataFrame({"loss": observation["loss"]})
        return 1


def test_an_agent_whose_state_cannot_be_stored_still_works_and_says_so(tmp_path):
    batch = after_one_batch(tmp_path, "test_campaign_agents:KeepsATable", model="none").next(5)
    assert batch.counts["b"] == 5 and "starts anew" in batch.notes[0]
