"""Real items under a linear head, for one episode and for many at once."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, finish, make, trace

import adc_gym
from adc_gym import InputError, linear_task
from adc_gym.estimates.estimators import ESTIMATORS
from adc_gym.learners.rules import RULES

ID = "AdaptiveCollect-v0"


def numbers(scale=1.0, shift=0.0):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(600, 3))
    sources = np.arange(600) % 3
    labels = inputs @ [1, 2, 0] + 0.2 * (1 + sources) * rng.normal(size=600)
    return adc_gym.task_from_arrays(inputs, shift + scale * labels, sources)


both_kinds = pytest.mark.parametrize("task", [linear_task(blobs()), linear_task(numbers())], ids=["classes", "numbers"])


def batch(task, num_envs=3, **settings):
    envs = gym.make_vec(ID, num_envs, task=task, device="cpu", **settings)
    envs.reset(seed=0)
    return envs


def bought_rows(envs, source):
    """Their numbers in the task's table."""
    collection = envs.episodes.simulation.collection
    return collection._order.flatten(0, 1)[source, : collection.index.counts[source]].tolist()


@both_kinds
def test_a_batch_of_one_is_the_single_environment(task):
    envs = batch(task, 1)
    env = make(task)
    env.reset(seed=0)
    for action in (1, 2, 2, 0):
        batched, rewards, *_ = envs.step([action])
        single, reward, *_ = env.step(action)
        assert all((batched[name][0] == single[name]).all() for name in single)
        assert rewards[0] == reward != 0


@both_kinds
def test_a_step_is_the_papers_ogd_by_autograd(task, monkeypatch):
    envs = batch(task)
    envs.step([0, 1, 2])
    learner = envs.episodes.learner
    before = learner.last.clone()
    draw = learner.collection.index.draw
    drawn = []
    monkeypatch.setattr(learner.collection.index, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    envs.step([2, 2, 0])
    for episode, positions in enumerate(drawn[0]):
        inputs, targets = learner.collection.take(positions)
        weights = before[episode].clone().requires_grad_()
        ((inputs @ weights.T - targets).square().sum(1).mean() / 2).backward()
        expected = weights - weights.grad / (2 * 2 * 2**0.5)  # Equation 4, with L = 2 and t = 2.
        torch.testing.assert_close(learner.last[episode], expected)


@both_kinds
def test_the_closed_form_loss_is_that_of_scoring_every_item(task):
    closed = batch(task)
    scored = batch(task, subset_size=10_000)
    for actions in ([0, 1, 2], [0, 0, 2], [0, 1, 1], [0, 2, 1]):
        assert closed.step(actions)[0]["loss"] == pytest.approx(scored.step(actions)[0]["loss"], abs=1e-5)


@pytest.mark.parametrize("task", [blobs(), numbers(30, 1000)], ids=["classes", "numbers"])
def test_the_return_is_the_fall_of_the_worst_loss_on_items_that_are_not_sold(task):
    linear = linear_task(task)
    on_sale, kept = task.pool.hold_out(0.2)
    assert len(linear.rows) == len(on_sale)
    inputs = linear.projection(kept.take_inputs(np.arange(len(kept))))
    labels = kept.take_labels(np.arange(len(kept)))
    targets = torch.eye(2)[labels] if task.classes else labels.reshape(-1, 1)
    unit = 1 if task.classes else labels.var(correction=0)

    def worst_loss(env):
        losses = (inputs @ env.model().weight.detach().T - targets).square().sum(1) / 2 / unit
        return max(float(losses[kept.sources == source].mean()) for source in range(3))

    env = make(linear)
    env.reset(seed=0)
    first = worst_loss(env)
    total = sum(env.step(action)[1] for action in (0, 1, 2, 2))
    assert total == pytest.approx(first - worst_loss(env), abs=1e-4)


@pytest.mark.parametrize(
    "settings", [{"update": rule} for rule in RULES] + [{"estimator": name} for name in ESTIMATORS], ids=str
)
@both_kinds
def test_an_episode_does_not_feel_its_batch_mates_actions(task, settings):
    def first_episode(others):
        envs = batch(task, **settings)
        steps = [envs.step([action, others, others]) for action in (1, 2, 2, 0)]
        assert all(step[0] in envs.observation_space for step in steps)
        return np.array([[*step[0]["loss"][0], step[1][0]] for step in steps])

    assert first_episode(0) == pytest.approx(first_episode(2), abs=1e-6)


def test_each_reset_draws_sources_and_items():
    task = linear_task(blobs([60] * 5), num_sources=3)
    envs = batch(task, 40)
    drawn = envs.episodes.simulation.drawn
    assert all(len(set(row)) == 3 for row in drawn)
    assert all(set(column) == set(range(5)) for column in drawn.T)
    rows = [bought_rows(envs, source) for source in range(drawn.size)]
    assert all((task.row_sources[own] == source).all() for own, source in zip(rows, drawn.flat, strict=True))
    assert len({own[0] for own in rows}) > 60
    envs.reset()
    assert (envs.episodes.simulation.drawn != drawn).any()


def test_a_small_source_runs_dry_and_no_item_is_sold_twice():
    envs = batch(linear_task(blobs((25, 200, 200))), 12, budget=100)
    is_small = envs.episodes.simulation.drawn[:, 0] == 0
    for _ in range(3):
        observation, *_ = envs.step([0] * 12)
    assert observation["counts"][:, 0].tolist() == np.where(is_small, 16, 32).tolist()
    assert (envs.action_masks()[:, 0] == ~is_small).all()
    assert all(len(set(own)) == len(own) for own in (bought_rows(envs, source) for source in range(36)))
    assert finish(envs.episodes.task, "equal", budget=100).episodes.ledger.total_spent[0] == 100


@pytest.mark.parametrize("task", [blobs(), numbers()], ids=["classes", "numbers"])
def test_labels_that_were_not_bought_change_no_decision(task):
    def played(task):
        env = finish(linear_task(task), "ppo", budget=56, reward=True)
        rows = [row for source in range(3) for row in bought_rows(env, source)]
        return rows, env.episodes.learner.last.tolist()

    def changed(ids):
        labels = np.array(task.pool.labels)
        labels[ids] = 1 - labels[ids]
        test = replace(task.test, labels=1 - task.test.labels)
        return replace(task, pool=replace(task.pool, labels=labels), test=test)

    rows, weights = played(task)
    bought = task.pool.hold_out(0.2)[0].ids[rows]
    assert len(bought) == 56
    assert played(changed(np.setdiff1d(task.pool.ids, bought))) == (rows, weights)
    assert played(changed(bought[:1])) != (rows, weights)


def test_the_labels_units_change_nothing_that_an_agent_sees():
    small, large = (list(trace(make(linear_task(task), budget=64), 0))[-1] for task in (numbers(), numbers(1e4, 1e6)))
    assert small == pytest.approx(large, abs=1e-3)


@both_kinds
def test_a_copy_and_a_restored_state_go_on_alike(task):
    env = make(task)
    env.reset(seed=1)
    env.step(0)
    restored = make(task)
    restored.reset(seed=1)
    restored.episodes.load_state_dict(copy.deepcopy(env.episodes.state_dict()))
    steps = [each.step(2) for each in (copy.deepcopy(env), restored, env)]
    assert len({(*observation["loss"], reward) for observation, reward, *_ in steps}) == 1


def test_compare_plays_it_and_saves_a_model_for_the_original_inputs(tmp_path, rng):
    table = pd.DataFrame({"size": rng.normal(50, 9, 900), "shop": rng.choice(["a", "b"], 900)})
    table["label"] = np.where(table["size"] > 50, "large", "small")
    task = linear_task(adc_gym.task_from_table(table, source_column="shop"))
    comparison = adc_gym.compare(task, seeds=[0], workers=1, out=tmp_path)
    assert comparison.table["agent"].tolist() == ["equal", "ucb", "default"]
    assert comparison.table["worst"].min() > 0.9
    assert "test accuracy" in str(comparison)
    model = adc_gym.load_model(next(tmp_path.glob("runs/ucb*")))
    assert (model.predict(table) == table["label"]).mean() > 0.9


def test_a_regression_model_and_its_scores_are_in_the_labels_units():
    result = adc_gym.run(linear_task(numbers(10, 500)), "equal", budget=300, updates=300)
    assert 4 < result.worst < 8  # The noisiest source's error is 6.
    assert result.model.predict(np.array([[1.0, 1, 0]])) == pytest.approx([530], abs=4)


def test_an_outlier_and_missing_inputs_do_not_upset_ogd():
    task = blobs((200, 200, 200))
    inputs = np.c_[task.pool.inputs, np.arange(600) == 7]
    inputs[::9, 0] = np.nan
    pool = replace(task.pool, inputs=inputs)
    env = finish(linear_task(replace(task, pool=pool, test=pool)), "ucb", budget=480)
    assert env.observe()["loss"].max() < 0.3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: linear_task(adc_gym.GeneratedTask()), "classification or regression task on data"),
        (lambda: linear_task(blobs(prices={"a": 2})), "every label costs 1"),
        (lambda: linear_task(blobs((60, 1))), "'b' has 1 items"),
        (lambda: linear_task(blobs(), num_sources=4), "has 3 sources"),
        (lambda: linear_task(blobs(), num_features=1), "num_features must be"),
        (lambda: linear_task(adc_gym.task_from_arrays(np.ones((40, 2)), [0, 1] * 20, [0, 0, 1, 1] * 10)), "that vary"),
        (lambda: make(linear_task(blobs((60, 7)))), "'b' has 5 items to sell"),
        (lambda: make(linear_task(blobs()), picker="margin"), "draw their items at random"),
        (lambda: adc_gym.run(linear_task(blobs()), retrain=True), "the task it was made from"),
    ],
)
def test_what_does_not_fit_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()
