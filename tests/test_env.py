import random
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import blobs, finish, make, trace
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as check_sb3

from adc_gym import InputError, UpdateRule
from adc_gym.learners.reading import source_scores

TASKS = {
    "generated": ("generated", {"budget": 200}),
    "digits": ("digits", {"budget": 60, "steps": 12, "updates": 24}),
    "dropout": (blobs(), {"steps": 20, "updates": 40}),
}
every_task = pytest.mark.parametrize(("task", "settings"), TASKS.values(), ids=TASKS)


@every_task
def test_both_checkers_pass_without_warnings(task, settings):
    check_env(make(task, **settings))
    check_sb3(make(task, **settings))


def test_the_default_needs_no_argument_and_terminates():
    env = gym.make("adc_gym:AdaptiveCollect-v0")
    observation, _ = env.reset(seed=0)
    assert observation["counts"].tolist() == [8] * 5
    ends = [env.step(2)[2:4] for _ in range(245)]
    assert ends == [(False, False)] * 244 + [(True, False)]
    assert env.unwrapped.episodes.ledger.counts.tolist() == [[8, 8, 1968, 8, 8]]
    with pytest.raises(InputError, match="reset"):
        env.step(0)


@every_task
def test_a_seed_fixes_the_episode_whatever_else_runs(task, settings):
    alone = list(trace(make(task, **settings), 3))
    mixed = []
    for step, _ in zip(trace(make(task, **settings), 3), trace(make(task, **settings), 4), strict=True):
        mixed.append(step)
        torch.manual_seed(len(mixed))
        np.random.seed(len(mixed))
    assert mixed == alone
    assert list(trace(make(task, **settings), 4)) != alone


@every_task
def test_reset_forgets_the_last_episode(task, settings):
    env = make(task, **settings)
    assert list(trace(env, 1)) == list(trace(env, 1))


@every_task
def test_global_random_state_is_left_alone(task, settings):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    env = make(task, **settings)
    list(trace(env, 0))
    env.test_scores()
    env.model()
    assert states() == before


@every_task
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_trains_where_the_caller_has_gradients_off(task, settings, mode):
    with mode():
        inside = list(trace(make(task, **settings), 0))
    assert inside == list(trace(make(task, **settings), 0))


@given(
    sizes=st.lists(st.integers(0, 30), min_size=2, max_size=4).filter(any),
    prices=st.lists(st.sampled_from([0.1, 0.3, 1, 2.5]), min_size=4, max_size=4),
    budget=st.floats(10, 45).map(lambda value: round(value, 1)),
    purchase_size=st.integers(1, 9),
    buy_every=st.integers(1, 2),
    seed=st.integers(0, 99),
)
def test_the_books_balance_under_any_actions(sizes, prices, budget, purchase_size, buy_every, seed):
    task = blobs(sizes, prices=dict(zip("abcd", prices, strict=True)))
    schedule = {"purchase_size": purchase_size, "buy_every": buy_every, "updates": 1}
    env = make(task, budget=budget, reward=False, **schedule)
    actions = np.random.default_rng(seed)
    assert np.isfinite(list(trace(env, seed, lambda _: actions.integers(len(sizes))))[-1]).all()
    collection, counts = env.episodes.simulation.collection, env.episodes.ledger.counts[0]
    assert env.episodes.done
    assert env.episodes.ledger.total_spent[0] <= budget
    assert env.episodes.ledger.total_spent[0] == pytest.approx(counts @ prices[: len(sizes)])
    assert len(set(collection.ids)) == len(collection) == counts.sum()
    assert np.bincount(task.pool.sources[collection.ids], minlength=len(sizes)).tolist() == counts.tolist()


@pytest.mark.parametrize("budget", [5, 39, 41, 203])
def test_a_budget_that_is_no_multiple_of_the_batch_is_spent_exactly(budget):
    assert finish("generated", "ucb", budget=budget).episodes.ledger.counts.sum() == budget


def test_the_schedule_is_obeyed():
    env = make(blobs(), budget=30, purchase_size=5, buy_every=3, updates_per_step=2, steps=10)
    observation, _ = env.reset(seed=0)
    seen = []
    for _ in range(10):
        buying = observation["buying"][0]
        observation, *_ = env.step(1)
        seen.append((buying, observation["counts"][1]))
    assert seen == [(1, 10), (0, 10), (0, 10), (1, 15), (0, 15), (0, 15), (1, 20), (0, 20), (0, 20), (0, 20)]
    assert env.episodes.learner.updates_done == 20


def test_a_source_of_three_sells_three_and_then_nothing():
    env = make(blobs((3, 60)), purchase_size=8, reward=False, updates=10)
    list(trace(env, 0, lambda _: 0))
    assert env.episodes.ledger.counts.tolist() == [[3, 8]]
    assert env.action_masks().tolist() == [False, True]


def test_an_empty_source_can_be_chosen_and_is_still_tested():
    env = make(blobs((0, 60)), steps=5)
    list(trace(env, 0, lambda _: 0))
    observation = env.episodes.observe()
    assert [observation[name][0, 0] for name in ["counts", "loss", "support", "available"]] == [0] * 4
    assert env.episodes.learner.updates_done == env.settings.updates
    assert np.isfinite(env.test_scores()).all()


@every_task
def test_a_diverged_model_shows_the_largest_loss(task, settings):
    env = make(task, update=UpdateRule(lipschitz=1e-30), **settings)
    assert np.isfinite(list(trace(env, 0))[-1]).all()
    assert env.episodes.observe()["loss"].min() == 1e6
    assert not np.isnan(env.test_scores()).any()


def test_the_return_on_data_is_the_gain_on_a_split_that_is_never_sold():
    env = make(blobs(), budget=1000, updates=100)
    env.reset(seed=0)
    simulation = env.episodes.simulation
    split = simulation.reward_split
    first = source_scores(simulation.learner, split, 3).min()
    total = sum(env.step(step % 3)[1] for step in range(env.settings.steps))
    assert total == pytest.approx(source_scores(simulation.learner, split, 3).min() - first)
    assert total > 0
    assert len(simulation.collection) + len(split) == 180
    assert torch.cdist(split.inputs, simulation.collection.inputs).min() > 0.01


def test_without_the_reward_nothing_is_scored_and_the_episode_is_the_same(monkeypatch):
    rewarded = list(trace(make(blobs(), steps=9, picker="random", estimator="fresh"), 0))
    monkeypatch.setattr("adc_gym.envs.data_simulation.source_scores", None)
    plain = list(trace(make(blobs(), steps=9, picker="random", estimator="fresh", reward=False), 0))
    assert [step[:-1] for step in plain[1:]] == [step[:-1] for step in rewarded[1:]]
    assert {step[-1] for step in plain[1:]} == {0}


@every_task
def test_threads_with_their_own_environments_play_the_same_episode(task, settings):
    alone, before = list(trace(make(task, **settings), 3)), torch.get_rng_state()
    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(lambda env: list(trace(env, 3)), [make(task, **settings) for _ in range(3)]))
    assert together == [alone] * 3
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize("method", ["test_scores", "model"])
def test_there_is_no_model_before_reset(method):
    with pytest.raises(InputError, match="call reset"):
        getattr(make(), method)()


def test_rendering_shows_losses_and_spending():
    env = make(render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    env.step(0)
    assert first.dtype == np.uint8
    assert first.shape == env.render().shape == (176, 640, 3)
    changed = (first != env.render())[48:]
    assert changed[:, 130:380].any()
    assert changed[:, 390:].any()


@pytest.mark.parametrize("action", [5, -1, 1.0, None, "1", np.array([1, 2])])
def test_an_invalid_action_is_refused_and_costs_nothing(action):
    env = make()
    env.reset(seed=0)
    with pytest.raises(InputError, match="source index from 0 to 4"):
        env.step(action)
    assert env.episodes.steps_done == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "minst"}, "unknown task 'minst'.*mnist"),
        ({"update": "sgd"}, "unknown update rule.*ogd"),
        ({"estimator": "x"}, "unknown estimator"),
        ({"protocol": "x"}, "unknown protocol"),
        ({"budgett": 3}, "unknown setting 'budgett'.*budget"),
        ({"budget": 4}, "too small.*5 sources costs 5"),
        ({"budget": float("nan")}, "budget must be a number"),
        ({"budget": 1e11}, "may be at most"),
        ({"purchase_size": 0}, "purchase_size must be"),
        ({"steps": 2.5}, "steps must be"),
        ({"updates_per_step": 5, "updates": 5}, "either updates"),
        ({"device": "gpu"}, "cannot use device"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        make(**settings).reset()


@every_task
def test_no_tensor_is_made_without_naming_its_device(task, settings):
    """Stands in for a GPU: a tensor left on the default device cannot be combined with ours."""
    env = make(task, **settings)
    expected = list(trace(env, 0))
    env.reset(seed=0)
    with torch.device("meta"):
        rewards = [env.step(step * step % env.num_sources)[1] for step in range(env.settings.steps)]
    assert rewards == [step[-1] for step in expected[1:]]


@pytest.mark.cuda
@every_task
def test_cuda_keeps_its_random_state(task, settings):
    before = torch.cuda.get_rng_state()
    env = make(task, device="cuda", **settings)
    assert np.isfinite(list(trace(env, 0))[-1]).all()
    assert next(env.model().parameters()).is_cuda
    assert torch.equal(torch.cuda.get_rng_state(), before)
