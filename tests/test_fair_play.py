"""The five rules of fair play, as docs/measured/README.md states them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import blobs, finish, make

import adc_gym
from adc_gym.agents import make_agent
from adc_gym.experiments.loop import play
from adc_gym.names import builtin_names

every_agent = pytest.mark.parametrize("agent", builtin_names("agent"))
SETTINGS = {"budget": 60, "updates": 30}


class Watched:
    """Labels that remember which of them were read."""

    def __init__(self, labels):
        self.labels, self.read = labels, set()

    def __getitem__(self, ids):
        self.read.update(ids.tolist())
        return self.labels[ids]


def decisions(task, agent, **settings):
    simulation = finish(task, agent, **SETTINGS | settings).episodes.simulation
    return simulation.collection.ids, [weight.tolist() for weight in simulation.learner.update.last.parameters()]


@every_agent
def test_rule_1_hidden_and_test_labels_change_no_decision(agent):
    task = blobs()
    ids, weights = decisions(task, agent)
    hidden = ~np.isin(task.pool.ids, ids)
    flipped = replace(
        task,
        pool=replace(task.pool, labels=task.pool.labels ^ hidden),
        test=replace(task.test, labels=1 - task.test.labels),
    )
    assert decisions(flipped, agent) == (ids, weights)
    assert decisions(replace(task, pool=replace(task.pool, labels=task.pool.labels ^ ~hidden)), agent) != (ids, weights)


@every_agent
def test_rule_2_every_label_read_is_charged_and_the_reward_steers_nothing(agent):
    task = blobs()
    pool, test = Watched(task.pool.labels), Watched(task.test.labels)
    watched = replace(task, pool=replace(task.pool, labels=pool), test=replace(task.test, labels=test))
    assert len(pool.read) == 0
    assert finish(watched, agent, **SETTINGS).episodes.ledger.total_spent[0] == len(pool.read) == 60
    assert not test.read
    large = blobs((1200, 1200, 1200))
    assert decisions(large, agent, reward=True) == decisions(large, agent)


def test_rule_3_agents_share_weights_arrivals_budget_and_updates():
    starts, arrivals, totals = [], [], set()
    for name in builtin_names("agent"):
        agent = make_agent(name)
        env = make(blobs(), estimator=getattr(agent, "estimator", None), picker="random", **SETTINGS)
        for step in play(env, agent, 7):
            if step == 0:
                starts.append(torch.cat([weight.flatten() for weight in env.model().parameters()]))
        simulation = env.episodes.simulation
        ids, sources = np.array(simulation.collection.ids), np.array(simulation.collection.sources)
        arrivals.append([ids[sources == source].tolist() for source in range(3)])
        totals.add((len(ids), simulation.learner.updates_done))
    assert all(torch.equal(start, starts[0]) for start in starts)
    assert totals == {(60, 30)}
    for source in zip(*arrivals, strict=True):
        assert all(each == max(source, key=len)[: len(each)] for each in source)


def test_rule_3_a_smaller_budget_is_a_complete_run_and_testing_disturbs_nothing():
    results = adc_gym.compare(blobs(), ["default"], seeds=[0], budgets=[30, 60], updates=30, workers=1).results
    for result in results:
        alone = finish(blobs(), "default", budget=result.budget, updates=30)
        assert list(result.scores.values()) == alone.test_scores().tolist()
        assert result.updates == 30


def test_rule_4_agents_share_an_update_rule_and_retraining_isolates_collection():
    def table(update):
        return adc_gym.compare(
            blobs(), ["equal", "ucb"], seeds=[0], update=update, retrain=True, workers=1, steps=12, **SETTINGS
        ).table

    first, second = table("default"), table("ogd")
    assert (first["update"].tolist(), second["update"].tolist()) == (["default"] * 2, ["ogd"] * 2)
    # `equal` buys the same items under any rule, so only the online score may differ.
    assert first["retrained_mean"][0] == second["retrained_mean"][0]
    assert first["mean"][0] != second["mean"][0]


def test_rule_5_reports_say_when_a_source_reveals_the_label():
    inputs, labels = blobs().pool.inputs, blobs().pool.labels
    for sources, reveals in [(labels, True), (blobs().pool.sources, False)]:
        comparison = adc_gym.compare(adc_gym.task_from_arrays(inputs, labels, sources), ["equal"], seeds=[0], updates=5)
        assert ("reveals the label" in str(comparison)) == reveals
