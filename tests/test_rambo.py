import math
from dataclasses import replace

import numpy as np
import ot
import pytest
import torch
from helpers import blobs, finish, make
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import adc_gym
from adc_gym.agents.rambo import RamboAgent
from adc_gym.envs.views import EpisodeView
from adc_gym.rambo.bilevel import hypergradient
from adc_gym.rambo.samples import collect_samples, draw_subset, interpolate
from adc_gym.rambo.transport import transport_distances
from adc_gym.rambo.utility import Network, PairLoss, Parts, UtilityModel, rank_loss, transport_loss

GROUPS = np.arange(90) % 3


def balance(subset):
    """A utility with diminishing returns in each group."""
    return np.log1p(np.bincount(GROUPS[subset], minlength=3)) @ [1, 2, 0.3]


@pytest.fixture
def samples(rng):
    points = np.hstack([rng.normal(size=(90, 2)) / 3, np.eye(3)[GROUPS]]).astype(np.float32)
    return collect_samples(points, GROUPS, points[:30], balance, rng, num_trainings=24)


def test_the_hypergradient_agrees_with_finite_differences(samples, rng):
    samples, network = replace(samples, points=samples.points.astype(float)), Network(5, width=3)
    inner, outer = (PairLoss(network, samples, (samples.levels < 2) == short, Parts()) for short in (True, False))

    def solve(penalties, start):
        def loss_and_gradient(values):
            weights = torch.tensor(values, requires_grad=True)
            loss = inner.penalised(weights, penalties)
            return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

        return torch.tensor(minimize(loss_and_gradient, start, jac=True, method="BFGS", tol=1e-10).x)

    penalties = torch.tensor([-3.0, -2.5, -3.5, -3.0], dtype=torch.float64)
    weights = solve(penalties, network.initial_weights(rng).double().numpy())
    steps = 1e-3 * torch.eye(4, dtype=torch.float64)
    expected = [
        (outer(solve(penalties + s, weights)) - outer(solve(penalties - s, weights))).item() / 2e-3 for s in steps
    ]
    assert np.abs(expected).max() > 1e-3
    assert hypergradient(inner.penalised, outer, weights, penalties, 200).tolist() == pytest.approx(
        expected, rel=0.01, abs=1e-7
    )


def test_transport_targets_agree_with_exact_solvers(rng):
    points, validation = rng.normal(size=(60, 8)), rng.normal(size=(25, 8))
    members = np.stack([np.arange(60) < 25, np.arange(60) % 7 == 0])
    costs = cdist(points[:25], validation, "sqeuclidean")
    expected = [costs[linear_sum_assignment(costs)].mean(), ot.solve_sample(points[members[1]], validation).value]
    assert transport_distances(points, members, validation, rng) == pytest.approx(expected)


def test_the_losses_follow_the_poster():
    scores = torch.tensor([[1.0, 0.0]])
    assert rank_loss(scores, torch.tensor([[0.9, 0.2]])) == pytest.approx(math.log(1 + math.exp(-1)))
    assert rank_loss(scores, torch.ones(1, 2)) == pytest.approx(math.log(1 + math.exp(-1)) + 0.5)
    assert transport_loss(torch.tensor([[3.0, -1.0]]), torch.ones(1, 2), (1, 10, 100)) == 4 + 40 + 100


def test_interpolation_leans_to_the_nearer_of_two_neighbours():
    points, sets = np.array([[0.0], [1], [4], [50]]), np.eye(4, dtype=bool)
    assert interpolate(points, sets[1], sets[[0, 2, 3]], np.array([10, 20, 99])) == pytest.approx(12.5)


def test_samples_are_measured_or_blended_and_come_in_equal_sizes(samples):
    assert samples.measured.sum() == 24 == len(samples.members) / 4
    assert samples.utilities[samples.measured].tolist() == [balance(each) for each in samples.members[samples.measured]]
    assert sorted({*zip(samples.levels, samples.members.sum(1), strict=True)}) == [(0, 27), (1, 40), (2, 54), (3, 68)]


def test_each_part_switches_off_and_every_variant_ranks_unseen_subsets(samples, rng):
    unseen = np.stack([draw_subset(GROUPS, 45, rng) for _ in range(40)])
    rankings = set()
    for off in [None, "bilevel", "transport", "ranknet"]:
        model = UtilityModel.fit(samples, Parts(**{off: False} if off else {}), np.random.default_rng(0))
        scores = model.score(unseen @ model.embed(samples.points), unseen.sum(1))
        assert spearmanr(scores, [balance(each) for each in unseen]).statistic > 0.6
        assert (len(model.penalties.unique()) == 1) == (off == "bilevel")
        rankings.add(tuple(scores))
    assert len(rankings) == 4


def test_the_selector_sees_no_hidden_label_and_its_control_needs_none_free():
    def picks(task, rambo):
        return adc_gym.pool(task, [rambo], initial=20, rounds=1, budget=40, updates=5, seeds=[0]).results[0]

    assert picks(blobs(), adc_gym.Rambo(greedy=False)).extras == {}
    task, rambo = blobs(), adc_gym.Rambo(validation_size=10, num_trainings=8)
    first = picks(task, rambo)
    known = [*first.collected["id"], *np.random.default_rng(0).permutation(180)[-10:]]
    flipped = replace(task, pool=replace(task.pool, labels=task.pool.labels ^ ~np.isin(task.pool.ids, known)))
    assert picks(flipped, rambo).collected == first.collected != picks(task, replace(rambo, greedy=False)).collected


def test_the_agent_is_equal_until_its_first_fit_and_fits_only_a_few_times(monkeypatch):
    fits, fit = [], RamboAgent._fit
    monkeypatch.setattr(RamboAgent, "_fit", lambda self: fits.append(1) or fit(self))
    rambo, equal = (
        finish(blobs((200, 200, 200)), agent, budget=200, updates=60).episodes.simulation.collection.sources
        for agent in ("rambo", "equal")
    )
    assert len(fits) == 3
    assert rambo[:40] == equal[:40]
    assert rambo != equal


@pytest.mark.parametrize("task", ["generated", blobs()], ids=["generated", "data"])
def test_the_view_shows_the_next_purchase_and_cannot_change_the_episode(task):
    env = make(task, purchase_size=4, picker="random")
    env.reset(seed=0)
    view = EpisodeView(env.episodes.simulation)
    upcoming, embed = view.upcoming(1), view.embedder()
    features = embed(upcoming)
    for tensor in (view.upcoming(1), *view.collected(1)):
        tensor.zero_()
    env.step(1)
    assert torch.equal(view.collected(1, 4)[0], upcoming)
    assert view.collected(1)[0].all()
    assert torch.equal(embed(upcoming), features)
