"""Online training of any `nn.Module` on a collection."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.core.collection import Collection
from adc_gym.learners.base import Learner, Predictor, Recipe
from adc_gym.learners.neural.augmenter import Augmenter
from adc_gym.learners.neural.predictor import NetworkPredictor
from adc_gym.learners.neural.runner import Runner
from adc_gym.learners.neural.update import Update
from adc_gym.learners.neural.warm_start import WarmStart
from adc_gym.learners.samplers import make_sampler
from adc_gym.tasks.models import OwnModel
from adc_gym.tasks.objectives import bounded

_UPDATES_AT_ONCE = 16  # Batches drawn and augmented together, which shares the cost of each call.
_ITEMS_LOOKED_AT = 8


class NetworkLearner(NetworkPredictor, Learner):
    """Draws and augments batches, and hands each to its `Update`. It predicts with the reported weights."""

    STATE = ("update", "augmenter", "_warm_start", "_generator", "_sampler")
    starts_untrained = True

    def __init__(self, collection: Collection, recipe: Recipe, num_updates: int, seed: int) -> None:
        Learner.__init__(self, collection, recipe, num_updates, seed)
        model = recipe.model()
        is_tolerated = getattr(model, "tolerates_bfloat16", self.objective.tolerates_bfloat16)
        allow_bfloat16 = recipe.allow_bfloat16 and is_tolerated
        self.runner = Runner.fastest(model, self.device, allow_bfloat16=allow_bfloat16)
        model.to(self.device).train()
        self._check(model)
        self._warm_start: WarmStart | None = None
        if isinstance(recipe.model, OwnModel) and not recipe.model.wrapper:
            self._suit(model)
        self.runner.place(model)
        self.update = Update(model, self.objective, recipe.rule, self.runner, num_updates, capture=recipe.capture)
        self._generator = torch.Generator(self.device).manual_seed(seed)
        self._sampler = make_sampler(recipe.rule, collection.index, self._generator)
        self.augmenter = Augmenter(collection, recipe, num_updates, self._generator)

    @property
    def network(self) -> nn.Module:
        return self.module()

    @property
    def updates_done(self) -> int:  # type: ignore[override]
        return self.update.updates_done

    def module(self, weights: str | None = None) -> nn.Module:
        return self.update.average if (weights or self.recipe.rule.weights) == "average" else self.update.last

    def learn(self, chosen: np.ndarray, num_updates: int) -> None:
        if self._warm_start:
            self._warm_start.review(self.collection, self.update)
        # An empty source has nothing to train on, and every agent must get the same number of updates.
        counts = self.collection.index.counts
        source = int(chosen[0] if counts[chosen[0]] else counts.argmax())
        chosen_source = torch.full((1, 1), source, device=self.device)
        for done in range(0, num_updates, _UPDATES_AT_ONCE):
            self._train(chosen_source, min(num_updates - done, _UPDATES_AT_ONCE))

    def latest(self) -> Predictor:
        return NetworkPredictor(self.update.last, self.objective, self.runner)

    def snapshot(self) -> Predictor:
        return NetworkPredictor(copy.deepcopy(self.network), self.objective, self.runner)

    def has_diverged(self) -> bool:
        return self.update.has_diverged()

    def model_state(self) -> Mapping[str, Any]:
        return self.network.state_dict()

    def networks(self) -> list[nn.Module]:
        return [self.update.last, self.update.average]

    def _check(self, model: nn.Module) -> None:
        size = self.chunk_size(self.collection.inputs.shape[1:])
        with self.runner.scoring(model):
            inputs = self.runner.convert(self.collection.inputs[:size])
            self.objective.check(model, inputs, self.collection.labels[:size])

    def _suit(self, model: nn.Module) -> None:
        """A user's module may give probabilities, which need full precision, and may be trained already."""
        exact = replace(self.runner, bfloat16=False)
        with exact.scoring(model):
            suited = self.objective.suited_to(model, exact.convert(self.collection.inputs[:_ITEMS_LOOKED_AT]))
        if suited is not self.objective:
            self.objective = suited
            self.runner = exact
        if self.recipe.rule.warm_start:
            self._warm_start = WarmStart(NetworkPredictor(model, self.objective, exact))

    def _train(self, chosen: Tensor, num_updates: int) -> None:
        rule = self.recipe.rule
        sources = self._sampler.draw(chosen, rule.batch_size * num_updates)[0]
        positions = self.collection.index.draw(sources, self._generator)
        inputs, labels = self.collection.take(positions)
        inputs = self.runner.convert(self.augmenter(inputs, labels, self))
        item_weights = self._item_weights(positions, labels)
        for first in range(0, len(positions), rule.batch_size):
            batch = slice(first, first + rule.batch_size)
            items = (inputs[batch], labels[batch])
            if rule.augment != "none":
                items = self.objective.vary(*items, self._generator, rule.augment == "mirror")
            self.update(*items, item_weights[batch])
            if self._sampler.needs_feedback:
                self._sampler.feedback(sources[batch], bounded(self.update.losses))

    def _item_weights(self, positions: Tensor, labels: Tensor) -> Tensor:
        """The unit of loss changes as labels come, so it reaches the update as a weight and not as a constant."""
        weights = self.objective.emphasis(labels, self.collection.labels) / self.objective.unit
        trust = self.collection.trust
        return weights if trust is None else weights * trust.take(positions)
