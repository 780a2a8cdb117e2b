import math
from dataclasses import replace

import numpy as np
import ot
import pytest
import torch
from helpers import blobs, finish, make
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from torch import nn
from traces import boxes, numbers, questions

import adc_gym
from adc_gym.agents.rambo import RamboAgent
from adc_gym.envs.views import EpisodeView
from adc_gym.rambo.bilevel import hypergradient
from adc_gym.rambo.descriptions import NUM_INPUTS, Examples, describe
from adc_gym.rambo.head import RIDGE, KernelMap, RidgeHead, targets_of
from adc_gym.rambo.samples import Rehearsal, UtilitySamples, draw_batches
from adc_gym.rambo.transport import transport_distances
from adc_gym.rambo.utility import PairLoss, Parts, UtilityModel, initial_weights, rank_loss, transport_loss


def normal(rng, *shape):
    return torch.from_numpy(rng.normal(size=shape)).float()


def made_up_samples(rng, num_batches=16):
    """The first input helps, the last one harms, and the second gives the distance."""
    inputs = normal(rng, 4, num_batches, 2, NUM_INPUTS)
    means = inputs.mean(2)
    return UtilitySamples(inputs, means[..., 0] - means[..., -1], means[..., 1].abs(), torch.arange(4) >= 2)


def test_the_hypergradient_agrees_with_finite_differences(rng):
    *numbers, is_long = made_up_samples(rng, num_batches=4)
    samples = UtilitySamples(*(each.double() for each in numbers), is_long)
    inner = PairLoss(samples, ~is_long, Parts())
    outer = PairLoss(samples, is_long, Parts(term_weights=(0.5, 0.5, 0)))

    def solve(penalties, start):
        def loss_and_gradient(values):
            weights = torch.tensor(values, requires_grad=True)
            loss = inner.penalised(weights, penalties)
            return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

        options = {"ftol": 0, "gtol": 1e-9}
        return torch.tensor(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)

    penalties = torch.tensor([-0.5, 0.0, -1.0, -0.5], dtype=torch.float64)
    weights = solve(penalties, initial_weights(rng).double().numpy())
    steps = 1e-3 * torch.eye(4, dtype=torch.float64)
    expected = [
        (outer(solve(penalties + s, weights)) - outer(solve(penalties - s, weights))).item() / 2e-3 for s in steps
    ]
    assert np.abs(expected).max() > 1e-3
    assert hypergradient(inner.penalised, outer, weights, penalties, 50).tolist() == pytest.approx(
        expected, rel=0.01, abs=1e-4
    )


def test_a_low_rank_update_equals_retraining(rng):
    points, targets, checked = normal(rng, 26, 5), normal(rng, 26, 2), normal(rng, 7, 5)
    head = RidgeHead.fit(points[:20], targets[:20], has_classes=False)
    batches = np.arange(20, 26).reshape(2, 3)
    for batch, fast in zip(batches, head.predict_after(points[batches], targets[batches], checked), strict=True):
        rows = [*range(20), *batch]
        expected = Ridge(RIDGE, fit_intercept=False).fit(points[rows], targets[rows]).predict(checked)
        assert fast.numpy() == pytest.approx(expected, abs=1e-4)
        assert head.with_items(points[batch], targets[batch]).predict(checked).numpy() == pytest.approx(
            expected, abs=1e-4
        )


@pytest.mark.parametrize("scale", [1e-6, 1, 1e25])
def test_points_give_a_laplace_kernel_in_any_unit(scale, rng):
    features = normal(rng, 30, 3)
    points = KernelMap.fit(scale * features, rng)(scale * features)
    distances = torch.cdist(features, features)
    assert torch.allclose(points @ points.T, (-distances / distances.median()).exp(), atol=5e-3)


def test_any_label_gives_targets():
    assert targets_of(torch.tensor([7, 2, 7])).tolist() == [[0, 1], [1, 0], [0, 1]]
    assert targets_of(torch.tensor([1e6, 3e6])).tolist() == [[-1], [1]]
    assert targets_of(torch.ones(3, 100, 100)).shape == (3, 250)


def test_descriptions_point_to_what_is_wrong_and_to_twins():
    places = torch.eye(3)
    first, second = torch.eye(2)
    head = RidgeHead.fit(places[:1], first[None], has_classes=True)
    validation = Examples.unweighted(places[:2], torch.stack([first, second]))  # Only the second is wrong.
    candidates = Examples.unweighted(places[[0, 1, 1, 2]], torch.stack([first, second, first, second]))
    descriptions = describe(head, candidates, validation)
    gain, coverage, novelty = descriptions.items.T[:3]
    assert (gain.argmax(), gain.argmin()) == (1, 2)
    assert coverage[1] == coverage[2] > coverage[0] >= coverage[3]
    assert novelty.argmin() == 0
    redundancy = descriptions.of_batches(np.array([[1, 2], [1, 3]]))[:, 0, -1]
    assert redundancy.tolist() == pytest.approx([1 / (1 + RIDGE), 0])


def test_transport_targets_are_close_below_the_exact_distances(rng):
    points, validation = normal(rng, 101, 8), normal(rng, 37, 8)
    batches = normal(rng, 12, 2, 8) * torch.linspace(0.5, 2, 12)[:, None, None]
    exact = [ot.solve_sample(torch.cat([points, batch]).numpy(), validation.numpy()).value for batch in batches]
    errors = exact - transport_distances(points, batches, validation, rng).numpy()
    assert -1e-4 < errors.min() <= errors.max() < 0.05 * np.ptp(exact)


def test_the_losses_follow_the_poster():
    scores = torch.tensor([[1.0, 0.0]])
    assert rank_loss(scores, torch.tensor([[0.9, 0.2]])) == pytest.approx(math.log(1 + math.exp(-1)))
    assert rank_loss(scores, torch.ones(1, 2)) == pytest.approx(math.log(1 + math.exp(-1)) + 0.5)
    assert transport_loss(torch.tensor([[3.0, -1.0]]), torch.ones(1, 2), (1, 10, 100)) == 4 + 40 + 100


def test_a_batch_keeps_to_one_source_while_that_lasts(rng):
    sources = np.array([0, 0, 0, 1, 1, 1, 2])
    batches = draw_batches(7, 50, 3, rng, sources)
    assert all(len(set(batch)) == 3 for batch in batches)
    assert {tuple(sources[batch]) for batch in batches if sources[batch[0]] < 2} == {(0, 0, 0), (1, 1, 1)}


@pytest.fixture
def rehearsal(rng):
    """Twelve clusters in three classes, of which the start has seen only a few."""
    clusters = rng.integers(12, size=200)
    features = normal(rng, 12, 6)[clusters] + 0.3 * normal(rng, 200, 6)
    known = Examples.unweighted(KernelMap.fit(features, rng)(features), targets_of(torch.from_numpy(clusters % 3)))
    start = known[np.arange(6)]
    head = RidgeHead.fit(start.points, start.targets, has_classes=True)
    return Rehearsal(head=head, start=start, spare=known[np.arange(6, 200)], unlabelled=start.points, batch_size=2)


def test_the_utility_model_ranks_the_real_utilities_of_new_rehearsals(rehearsal, rng):
    samples = rehearsal.collect(256, rng)
    assert samples.inputs.shape == (8, 32, 2, NUM_INPUTS)
    assert samples.is_long.tolist() == [False, False, True, True] * 2
    model = UtilityModel.fit(samples, Parts(), rng)
    unseen = rehearsal.collect(256, rng)
    assert np.corrcoef(model.score(unseen.inputs.flatten(0, 1)), unseen.utilities.flatten())[0, 1] > 0.5


def test_a_rehearsal_describes_candidates_without_their_labels(rehearsal):
    offered, _, _ = rehearsal._deal(np.random.default_rng(0))
    targets = rehearsal.spare.targets.clone()
    targets[offered] = targets[offered].roll(1, 1)
    changed = replace(rehearsal, spare=replace(rehearsal.spare, targets=targets))
    first, second = (each.collect(32, np.random.default_rng(0)) for each in (rehearsal, changed))
    assert torch.equal(first.inputs, second.inputs)
    assert not torch.equal(first.utilities, second.utilities)


def test_each_part_switches_off_and_every_variant_ranks_unseen_batches(rng):
    samples = made_up_samples(rng)
    unseen = made_up_samples(rng)
    rankings = set()
    for off in [None, "bilevel", "transport", "ranknet"]:
        model = UtilityModel.fit(samples, Parts(**{off: False} if off else {}), np.random.default_rng(0))
        scores = model.score(unseen.inputs.flatten(0, 1))
        assert np.corrcoef(scores, unseen.utilities.flatten())[0, 1] > 0.8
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


@pytest.mark.parametrize("validation_size", [1, 4])
def test_the_selector_copes_with_few_validation_items_that_are_all_alike(validation_size):
    task = blobs()
    task = replace(task, pool=replace(task.pool, inputs=np.zeros_like(task.pool.inputs)))
    rambo = adc_gym.Rambo(validation_size=validation_size, num_trainings=1)
    result = adc_gym.pool(task, [rambo], initial=2, rounds=1, budget=9, updates=2, seeds=[0]).results[0]
    assert len(set(result.collected["id"])) == 9


def test_the_agent_is_equal_until_its_first_fit_and_then_favours_the_harder_sources(monkeypatch):
    fits, fit = [], RamboAgent._fit
    monkeypatch.setattr(RamboAgent, "_fit", lambda *arguments: fits.append(1) or fit(*arguments))
    rambo, equal = (
        finish(blobs((200, 200, 200)), agent, budget=200, updates=60).episodes.simulation.collection.sources
        for agent in ("rambo", "equal")
    )
    assert len(fits) == 3
    assert rambo[:40] == equal[:40]
    assert rambo.count(0) < 0.75 * equal.count(0)


@pytest.mark.parametrize("make_task", [numbers, boxes, questions])
def test_the_agent_fits_on_labels_that_are_no_classes(make_task, tmp_path):
    agent = RamboAgent(fits=(0.5,), num_trainings=8)
    finish(make_task(tmp_path), agent, budget=24, steps=12, updates=2, batch_size=2, purchase_size=2)
    assert agent._is_fitted and agent._model.weights.isfinite().all()


def test_the_selector_picks_multi_label_items(rng):
    inputs = rng.normal(size=(200, 3))
    task = adc_gym.task_from_arrays(inputs, (inputs > 0).astype(int), [0] * 200, kind="multi-label")
    rambo = adc_gym.Rambo(num_trainings=8)
    result = adc_gym.pool(task, [rambo], initial=20, rounds=1, budget=25, seeds=[0]).results[0]
    assert len(set(result.collected["id"])) == 25


@pytest.mark.parametrize("picker", ["margin", "diverse"])
def test_the_agent_works_with_a_picker(picker):
    def bought(picker):
        agent = RamboAgent(fits=(0.5,), num_trainings=32)
        task = blobs(model=lambda: nn.Linear(4, 2))
        collection = finish(task, agent, picker=picker, updates=20).episodes.simulation.collection
        assert agent._is_fitted and len(collection) == 60
        return collection.inputs

    assert not torch.equal(bought(picker), bought("random"))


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


@pytest.mark.parametrize("task", ["generated", blobs()], ids=["generated", "data"])
def test_a_trial_in_the_view_learns_from_the_labels_that_it_is_given(task):
    env = make(task, purchase_size=20, budget=200, updates=1000)
    env.reset(seed=0)
    view = EpisodeView(env.episodes.simulation)
    inputs, labels = items = view.collected(0)
    assert view.trial(items, items, 0).mean() < view.trial((inputs, 1 - labels), items, 0).mean()
