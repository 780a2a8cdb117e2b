import math

import numpy as np
import pytest
import torch
from helpers import finish, make, trace
from scipy.optimize import minimize

from adc_gym import GeneratedTask, UpdateRule


def true_losses(problems, n, theta):
    return (((theta - problems.weights[n]) ** 2).sum(1) + problems.noise[n] ** 2) / 2


@pytest.mark.parametrize("num_sources", [2, 5, 12])
def test_the_stated_optimum_is_what_a_solver_finds(num_sources, rng):
    problems = GeneratedTask(num_sources).draw(5, rng)
    for n in range(5):
        below = {"type": "ineq", "fun": lambda z, n=n: z[-1] - true_losses(problems, n, z[:-1])}
        found = minimize(lambda z: z[-1], np.ones(6), constraints=below, tol=1e-12)
        assert found.fun == pytest.approx(problems.value[n], abs=1e-6)
        assert found.x[:-1] == pytest.approx(problems.optimum[n], abs=1e-3)


def test_the_hard_source_changes_and_the_mean_is_the_wrong_aim(rng):
    problems = GeneratedTask().draw(200, rng)
    at_mean = np.array([true_losses(problems, n, problems.weights[n].mean(0)) for n in range(200)])
    assert np.bincount(at_mean.argmax(1)).min() > 20
    assert (at_mean.max(1) - problems.value).mean() > 0.1


def test_the_reward_is_minus_the_exact_regret():
    env = make(budget=200)
    env.reset(seed=0)
    problems = env.episodes.simulation.problems
    for step in range(20):
        reward = env.step(step % 5)[1]
        theta = env.model("last").weight.detach().numpy()[0]
        assert reward == pytest.approx(problems.value[0] - true_losses(problems, 0, theta).max(), abs=1e-5)


def test_items_follow_the_stated_distributions():
    env = finish("generated", "equal", budget=50_000, purchase_size=5000, estimator="empirical")
    theta = env.model("last").weight.detach().numpy()[0]
    expected = true_losses(env.episodes.simulation.problems, 0, theta)
    assert env.episodes.observe()["loss"][0] == pytest.approx(expected, rel=0.05)


def test_closed_form_losses_agree_with_scoring_each_item():
    closed, by_item = (list(trace(make(budget=300, subset_size=size), 0)) for size in (None, 10**6))
    assert np.array(closed[1:]) == pytest.approx(np.array(by_item[1:]), abs=1e-5)


def test_ogd_steps_agree_with_autograd_and_the_average_is_over_time():
    """With one item per source the batch is known."""
    env = make(budget=5, steps=6, update=UpdateRule(lipschitz=3))
    env.reset(seed=0)
    items = env.episodes.learner.collection.rows(torch.arange(5))
    theta, history = torch.zeros(5, requires_grad=True), []
    for t, source in enumerate([0, 3, 3, 1, 4, 2], 1):
        env.step(source)
        (gradient,) = torch.autograd.grad((items[source, :-1] @ theta - items[source, -1]) ** 2 / 2, theta)
        theta = theta - gradient / (2 * 3 * math.sqrt(t))
        history.append(theta)
    torch.testing.assert_close(env.model("last").weight[0], theta)
    torch.testing.assert_close(env.model("average").weight[0], torch.stack(history).mean(0))


def test_adaptive_agents_have_far_less_regret_than_random():
    def regret(agent):
        return np.mean([finish("generated", agent, seed).episodes.simulation.regret for seed in range(8)])

    assert max(regret("ucb"), regret("epsilon-greedy")) < regret("random") / 2
