from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, finish, make, observation

import adc_gym
from adc_gym import task_from_arrays
from adc_gym.agents import make_agent
from adc_gym.core.source_index import SourceIndex
from adc_gym.estimates.noise import NoiseModel, likelihood_ratios
from adc_gym.experiments.findings import paired_difference, spending_to_reach, verdict
from adc_gym.learners.neural.augment import augment
from adc_gym.learners.optimisers import orthogonalise
from adc_gym.learners.rules import RULES
from adc_gym.learners.samplers import GroupDro


def test_fresh_difficulty_is_measured_before_training_and_fades():
    env = make(blobs(), estimator="fresh", purchase_size=4, updates=100, picker="random")
    first, _ = env.reset(seed=0)
    simulation = env.episodes.simulation
    arriving = simulation.arrivals.next(0, 4, 4)
    with torch.no_grad():
        beliefs = (2 * env.model()(env.task.pool.take_inputs(arriving))).softmax(1)
    errors = 1 - beliefs[torch.arange(4), env.task.pool.take_labels(arriving)]
    second, *_ = env.step(0)
    kept = 4 * (12 / 16) ** 4
    assert second["support"] == pytest.approx([kept + 4, kept, kept])
    assert second["loss"][0] == pytest.approx((kept * first["loss"][0] + float(errors.sum())) / (kept + 4), rel=1e-5)
    assert second["loss"][1:] == pytest.approx(first["loss"][1:])


@pytest.mark.parametrize("agent", ["optimistic", "thompson", "greedy", "discounted-ucb", "learning-curve"])
def test_adaptive_agents_favour_the_hard_source(agent):
    counts = finish(blobs((600, 600, 600)), agent, budget=600, updates=300, picker="random").episodes.ledger.counts[0]
    assert counts[2] > 2 * counts[0]


def test_optimistic_looks_again_at_a_source_whose_support_has_faded():
    agent = make_agent("optimistic")
    agent.reset(None)
    assert agent.act(observation([0.3, 0.1], [50, 50], support=[40, 20])) == 0
    assert agent.act(observation([0.3, 0.1], [50, 50], support=[40, 0.1])) == 1


def test_learning_curves_recover_a_power_law():
    agent = make_agent("learning-curve")
    agent.reset(adc_gym.Context(2, 99, np.ones(2), None))
    for count in range(10, 400, 10):
        agent.act(observation([count**-0.6, count**-0.15], [count] * 2))
    assert agent.exponents() == pytest.approx([0.6, 0.15], abs=0.01)


def test_group_dro_follows_exponential_weights_and_skips_empty_sources():
    index = SourceIndex(np.array([[9, 9, 9]]), torch.device("cpu"), hold_out_probes=False)
    index.add(np.array([0, 1]), np.array([9, 2]))
    mixture = GroupDro(index, torch.Generator().manual_seed(0), replace(RULES["group-dro"], dro_step=0.01))
    for _ in range(400):
        drawn = mixture.draw(None, 32)
        mixture.feedback(drawn, torch.tensor([0.2, 0.7, 1.0])[drawn])
    leaning = torch.tensor([0.2, 0.7]).mul(4).softmax(0)
    assert mixture.weights()[0].tolist() == pytest.approx([*(0.7 * leaning + 0.15).tolist(), 0], abs=0.02)


@pytest.mark.parametrize(("num_classes", "scale", "overconfidence"), [(10, 4, 1), (10, 1, 4), (2, 1, 5), (2, 6, 1)])
def test_a_weak_or_overconfident_model_is_not_taken_for_noise(num_classes, scale, overconfidence, rng):
    logits = scale * rng.normal(size=(600, num_classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    redrawn = np.where(rng.random(600) < 0.5, rng.integers(num_classes, size=600), labels)
    model, losses = NoiseModel(2, num_classes), -overconfidence * logits
    for source, given in enumerate([labels, redrawn]):
        trust = model.add(source, likelihood_ratios(losses[range(600), given], losses))
    assert model.rates[0] == 0
    if scale > 1:
        assert model.rates[1] == pytest.approx(0.5, abs=0.11)
        assert trust[redrawn != labels].mean() < 0.25 < 0.6 < trust[redrawn == labels].mean()


def careful_and_naive(task, rng):
    """Runs with and without the noise model, after half of source 2's training labels are shuffled."""
    noisy = task.pool.labels.copy()
    ids = task.pool.ids[task.pool.sources == 2][::2]
    noisy[ids] = rng.permutation(noisy[ids])
    task = replace(task, pool=replace(task.pool, labels=noisy))
    careful, naive = (
        finish(task, "optimistic", budget=1000, picker="random", update=replace(RULES["default"], robust=on))
        for on in (True, False)
    )
    assert (careful.episodes.evidence.noise.rates > 0).tolist() == [False, False, True]
    return careful, naive


def test_random_classes_do_not_swallow_the_budget(rng):
    sources, labels = np.arange(6000) % 3, rng.integers(8, size=6000)
    inputs = np.eye(8)[labels] * 4 + rng.normal(size=(6000, 8)) * np.where(sources == 1, 1.3, 0.3)[:, None]
    careful, naive = careful_and_naive(task_from_arrays(inputs, labels, sources), rng)
    assert careful.episodes.ledger.counts[0, 2] < 450 < 550 < naive.episodes.ledger.counts[0, 2]


def test_random_numbers_do_not_ruin_a_regression(rng):
    sources, inputs = np.arange(6000) % 3, rng.normal(size=(6000, 60))
    inputs[:, 4:] *= (sources == 1)[:, None]
    labels = inputs[:, :4].sum(1) + inputs[:, 4:].sum(1) / 4
    careful, naive = careful_and_naive(task_from_arrays(inputs, labels, sources), rng)
    assert careful.episodes.ledger.counts[0, 2] < naive.episodes.ledger.counts[0, 2]
    assert careful.test_scores().max() < 0.8 * naive.test_scores().max()


def test_only_classes_that_keep_their_identity_are_mirrored(rng):
    """A bar on the left, a bar on the right, and a bar across."""
    labels = np.arange(300) % 3
    images = rng.integers(60, size=(300, 12, 12), dtype=np.uint8)
    images[labels == 0, :, 1:4] = images[labels == 1, :, -4:-1] = images[labels == 2, 4:8] = 255
    env = finish(task_from_arrays(images, labels, labels), "equal", budget=90, updates=150, augment="auto-mirror")
    assert env.episodes.learner.augmenter.mirrors.tolist() == [False, False, True]
    assert env.test_scores().min() == 1


def test_each_image_gets_its_own_augmentation():
    ramp = torch.arange(24).expand(64, 1, 24, 24)
    allowed = torch.arange(64) < 32
    changed = augment(ramp, allowed, torch.Generator().manual_seed(0))
    mirrored = (changed[..., :8].float().mean((1, 2, 3)) > 12).tolist()
    assert len(changed.unique(dim=0)) > 55
    assert 8 < sum(mirrored[:32]) < 24
    assert not any(mirrored[32:])


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalising_keeps_directions_and_evens_their_sizes(shape, dtype):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.dist(left.T @ orthogonalise(matrix.to(dtype)).float() @ right.T, torch.eye(8), torch.inf) < 0.35


def test_pairing_removes_what_seeds_share():
    shared = np.array([0.2, 0.5, 0.8])
    scores = {"equal": shared, "good": shared + np.array([0.02, 0.021, 0.019]), "same": shared[::-1]}
    runs = pd.DataFrame(scores).rename_axis("seed").reset_index().melt("seed", var_name="agent", value_name="worst")
    good, same = (paired_difference(runs, agent, "equal") for agent in ("good", "same"))
    assert good == pytest.approx((0.02, 4.303 * 0.001 / 3**0.5), rel=1e-3)
    assert [verdict(good, 1), verdict(good, -1), verdict(same, 1)] == ["better", "worse", "within noise"]


def test_labels_needed_are_interpolated_and_never_extrapolated():
    runs = pd.DataFrame({"budget": [100, 400], "spent": [100, 400], "worst": [0.5, 0.7]})
    assert spending_to_reach(runs, 0.6, 1) == ("about", pytest.approx(200))
    assert spending_to_reach(runs, 0.8, 1) == ("more than", 400)
    assert spending_to_reach(runs, 0.4, 1) == ("at most", 100)
    assert spending_to_reach(runs.assign(worst=[3, 1]), 2, -1) == ("about", pytest.approx(200))


def test_the_report_states_differences_and_labels_needed(adc):
    code, out, _ = adc("compare --agents equal,ucb --budgets 100,1000 --seeds 0,1,2,3,4,5 --workers 1")
    assert code == 0
    assert "(better)" in out.split("Paired difference from equal")[-1]
    assert "ucb: at most 100" in out
