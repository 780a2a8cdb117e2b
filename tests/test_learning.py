import copy
import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import blobs, finish, make
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from adc_gym import UpdateRule, task_from_arrays
from adc_gym.core.source_index import SourceIndex, is_probe
from adc_gym.learners.neural.runner import Runner
from adc_gym.learners.neural.update import Update
from adc_gym.learners.rules import RULES
from adc_gym.learners.samplers import Chosen
from adc_gym.tasks.models import HalvingPool, image_model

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
    mixture = Chosen(window=4, device=CPU)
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
    index = SourceIndex(np.array([[5, 20]]), CPU, hold_out_probes=True)
    index.add(np.array([1]), np.array([count]))
    drawn = index.draw(torch.ones(500, dtype=torch.long), torch.Generator().manual_seed(0)) - 5
    assert drawn.unique().tolist() == np.flatnonzero(~is_probe(np.arange(count))).tolist()


def test_scoring_leaves_modes_and_buffers_as_they_were():
    env = finish(blobs(), "equal", update="paper-adam", updates=20, estimator="empirical")
    model = env.model("last")
    model[1].eval()
    before = copy.deepcopy(model.state_dict()), [module.training for module in model.modules()]
    first = env.test_scores()
    env.episodes.learner.collected_outputs(np.arange(4), last=True)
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
def test_our_pooling_is_the_same_function(side):
    images = torch.randn(4, 3, side, side + 1)
    with torch.no_grad():
        torch.testing.assert_close(HalvingPool()(images), nn.MaxPool2d(2)(images))


class Operations(TorchDispatchMode):
    """Records each operation with the shapes of its tensors and the values of its other arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        given = tree_leaves([arguments, keywords])
        self.seen.append((str(operation), [each.shape if isinstance(each, torch.Tensor) else each for each in given]))
        return operation(*arguments, **keywords or {})


def regression():
    return task_from_arrays(blobs().pool.inputs, 100 * blobs().pool.inputs[:, 0], blobs().pool.sources, model="mlp")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("task", ["digits", regression()], ids=["images", "numbers"])
def test_every_update_is_the_same_operations_on_the_same_buffers_with_nothing_read_back(task, rule, monkeypatch):
    """That is what a CUDA graph needs."""
    updates, run = [], Update.run

    def watched(update):
        with Operations() as operations:
            run(update)
        tensors = [each for each in tree_leaves([update.state_dict(), update._batch]) if isinstance(each, torch.Tensor)]
        updates.append((operations.seen, [each.data_ptr() for each in tensors]))

    monkeypatch.setattr(Update, "run", watched)
    finish(task, "equal", update=rule, budget=80, steps=3, purchase_size=4, updates=6)
    assert len(updates) == 6 and all(each == updates[0] for each in updates)
    names = " ".join(name for name, _ in updates[0][0])
    assert "backward" in names and not re.search("_local_scalar_dense|nonzero|unique", names)
