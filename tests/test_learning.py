import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import blobs, finish, make
from torch import nn

from adc_gym import UpdateRule
from adc_gym.learning.mixtures import Chosen
from adc_gym.learning.rules import RULES
from adc_gym.learning.runner import Runner
from adc_gym.learning.shelves import Shelves, is_probe
from adc_gym.tasks.models import image_model

CPU = torch.device("cpu")


def reference_run(rule, make_optimiser):
    """With one item per source the batches are known, so plain torch can repeat the episode."""
    env = make(blobs(model=lambda: nn.Linear(4, 2)), budget=3, steps=6, updates_per_step=1, update=rule)
    env.reset(seed=0)
    model, collection = copy.deepcopy(env.model("last")), env.episodes.simulation.collection
    optimiser, schedule = make_optimiser(model.parameters())
    history = []
    for source in [0, 2, 2, 1, 0, 1]:
        env.step(source)
        optimiser.zero_grad()
        F.cross_entropy(model(collection.inputs[[source]]), collection.labels[[source]]).backward()
        optimiser.step()
        schedule.step()
        history.append(model.weight.detach().clone())
    torch.testing.assert_close(env.model("last").weight, history[-1])
    torch.testing.assert_close(env.model("average").weight, torch.stack(history).mean(0))


def test_ogd_on_a_module_is_sgd_with_the_papers_step():
    def sgd(parameters):
        optimiser = torch.optim.SGD(parameters, lr=1 / (2 * 2.0))
        return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, lambda done: 1 / math.sqrt(done + 1))

    reference_run("ogd", sgd)


def test_the_papers_recipe_is_adam_with_cosine_and_l2():
    def adam(parameters):
        optimiser = torch.optim.Adam(parameters, lr=1e-3, weight_decay=1e-4)
        return optimiser, torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 6)

    reference_run("paper-adam", adam)


def test_time_smoothing_draws_equally_from_the_last_sources():
    mixture = Chosen(window=4)
    for source in [0, 1, 2, 3, 3, 5]:
        drawn = mixture.draw(torch.tensor([[source]]), 8)
    assert sorted(drawn[0].tolist()) == [2, 2, 3, 3, 3, 3, 5, 5]


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_learns_on_data_and_on_the_generated_task(rule):
    assert finish(blobs(), "equal", update=rule, updates=300).test_scores()[0] > 0.9
    env = finish("generated", "equal", update=rule)
    trained = env.test_scores().mean()
    env.reset(seed=0)
    assert trained < env.test_scores().mean()


def test_the_empirical_loss_is_the_last_models_mean_over_what_was_bought():
    env = finish(blobs(), "ucb", update="ogd", updates=30)
    collection, model = env.episodes.simulation.collection, env.model("last").eval()
    losses = F.cross_entropy(model(collection.inputs), collection.labels, reduction="none").detach().numpy()
    expected = [losses[np.array(collection.sources) == source].mean() for source in range(3)]
    assert env.episodes.observe()["loss"][0] == pytest.approx(expected, rel=1e-5)


def test_a_subset_estimate_is_unbiased_and_refreshes_on_schedule():
    frozen = UpdateRule(lipschitz=1e12)
    exact, cheap = (
        make(budget=100, purchase_size=20, steps=900, update=frozen, **more)
        for more in ({}, {"subset_size": 6, "refresh_every": 3})
    )
    cheap.reset(seed=0)
    seen = [cheap.step(0)[0] for _ in range(900)]
    assert seen[-1]["support"].tolist() == [6] * 5
    assert [(seen[i]["loss"] == seen[i + 1]["loss"]).all() for i in range(4)] == [1, 0, 1, 1]
    assert np.mean([each["loss"] for each in seen], 0) == pytest.approx(exact.reset(seed=0)[0]["loss"], rel=0.1)


@pytest.mark.parametrize("count", range(1, 11))
def test_held_out_probes_are_never_drawn_and_all_else_is(count):
    shelves = Shelves(np.array([[5, 20]]), CPU, hold_out_probes=True)
    shelves.add(np.array([1]), np.array([count]))
    drawn = shelves.draw(torch.ones(500, dtype=torch.long), torch.Generator().manual_seed(0)) - 5
    assert drawn.unique().tolist() == np.flatnonzero(~is_probe(np.arange(count))).tolist()


def test_scoring_leaves_modes_and_buffers_as_they_were():
    env = finish(blobs(), "equal", update="paper-adam", updates=20, estimator="empirical")
    model = env.model("last")
    model[1].eval()
    before = copy.deepcopy(model.state_dict()), [module.training for module in model.modules()]
    first = env.test_scores()
    env.episodes.simulation.learner.assess(np.arange(4), last=True)
    torch.testing.assert_close(model.state_dict(), before[0], rtol=0, atol=0)
    assert [module.training for module in model.modules()] == before[1]
    assert env.test_scores().tolist() == first.tolist()


@pytest.mark.parametrize("name", ["cnn", "plain-cnn"])
def test_the_fast_layout_and_precision_agree_with_plain_float32(name):
    torch.manual_seed(0)
    images, model = (torch.randint(256, (16, 3, 16, 16), dtype=torch.uint8), image_model(name, (3, 16, 16), 10)())

    def outputs_and_gradient(runner):
        placed = runner.place(copy.deepcopy(model))
        for layer in placed:
            if isinstance(layer, nn.Dropout):
                layer.eval()  # Its mask depends on the layout.
        with runner.precision():
            outputs = placed(runner.convert(images)).float()
        F.cross_entropy(outputs, torch.arange(16) % 10).backward()
        return outputs.flatten(), torch.cat([p.grad.flatten() for p in placed.parameters()])

    fast, plain = outputs_and_gradient(Runner(CPU, True, True)), outputs_and_gradient(Runner(CPU))
    assert min(F.cosine_similarity(a, b, dim=0) for a, b in zip(fast, plain, strict=True)) > 0.97


@pytest.mark.parametrize("side", [12, 15])
def test_rearranged_pooling_is_the_same_function(side):
    pools = nn.MaxPool2d(2), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(3, 1)
    plain = nn.Sequential(*(layer for pool in pools for layer in (nn.Conv2d(3, 3, 1), nn.ReLU(), pool)))
    fast, images = Runner(CPU, channels_last=True).place(copy.deepcopy(plain)), torch.randn(4, 3, side, side + 1)
    assert isinstance(fast[1], nn.MaxPool2d)
    assert fast.state_dict().keys() == plain.state_dict().keys()
    torch.testing.assert_close(fast(images), plain(images))
    with torch.no_grad():
        torch.testing.assert_close(fast(images), plain(images))
