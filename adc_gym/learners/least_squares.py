"""Online least squares for N episodes at once, with gradients in closed form."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.core.collection import Collection, Items
from adc_gym.core.state import Stateful
from adc_gym.learners.base import Learner, Recipe
from adc_gym.learners.optimisers import average_shares, learning_rates, make_optimiser, update_average
from adc_gym.learners.samplers import make_sampler
from adc_gym.tasks.objectives import bounded


class RowCollection(Collection):
    """Items as rows (x, y) that lie at their positions from the start, so collecting one only counts it."""

    STATE = ("index",)

    def __init__(self, rows: Tensor, capacities: np.ndarray, *, hold_out_probes: bool) -> None:
        super().__init__(capacities, rows.device, hold_out_probes=hold_out_probes)
        self.width = rows.shape[1]
        self._items = rows

    def rows(self, positions: Tensor) -> Tensor:
        return torch.embedding(self._items, positions)

    def take(self, positions: Tensor) -> Items:
        rows = self.rows(positions)
        return rows[:, :-1], rows[:, -1]


class BatchedLearner(Stateful, Learner):
    """One linear model per episode, in one tensor. A subclass gives the gradient.

    Attributes:
        last: The models after the latest update, with a leading axis of N.
        average: The same with averaged weights.
    """

    STATE = ("last", "average", "updates_done", "_generator", "_sampler", "_optimiser")
    starts_untrained = True
    collection: RowCollection

    def __init__(self, collection: RowCollection, recipe: Recipe, num_updates: int, seed: int, start: Tensor) -> None:
        super().__init__(collection, recipe, num_updates, seed)
        rule = recipe.rule
        self.last = start
        self.average = start.clone()
        self._generator = torch.Generator(self.device).manual_seed(seed)
        self._sampler = make_sampler(rule, collection.index, self._generator)
        self._optimiser = make_optimiser([self.last], rule, num_updates)
        self._rates = self.last.new_tensor(learning_rates(rule, num_updates))
        self._shares = self.last.new_tensor(average_shares(rule, num_updates))

    def weights(self, which: str | None = None) -> Tensor:
        """`last` or `average`; by default those that the update rule reports."""
        return self.average if (which or self.recipe.rule.weights) == "average" else self.last

    def learn(self, chosen: np.ndarray, num_updates: int) -> None:
        chosen_sources = torch.from_numpy(chosen[:, None]).to(self.device)
        for _ in range(num_updates):
            sources = self._sampler.draw(chosen_sources, self.recipe.rule.batch_size)
            batch = self.collection.rows(self.collection.index.draw(sources, self._generator))
            residuals = self._descend(batch, self._rates[self.updates_done])
            if self._sampler.needs_feedback:
                self._sampler.feedback(sources, bounded(residuals.square().sum(1) / 2))
            update_average([self.average], [self.last], self._shares[self.updates_done])
            self.updates_done += 1

    @abstractmethod
    def _descend(self, batch: Tensor, rate: Tensor) -> Tensor:
        """Step on rows of shape (N, size, width). Returns the residuals before the step, shape (N, outputs, size)."""

    def model_state(self) -> Mapping[str, Any]:
        return self.module().state_dict()

    def has_diverged(self) -> bool:
        return not self.last.isfinite().all()


class LeastSquares(BatchedLearner):
    """A model is a row (theta, -1), so its product with an item is the residual. All have the shape (N, 1, d + 1)."""

    def __init__(self, collection: RowCollection, recipe: Recipe, num_updates: int, seed: int) -> None:
        rule = recipe.rule
        num_episodes = collection.index.shape[0]
        start = torch.zeros((num_episodes, 1, collection.width), dtype=torch.float32, device=recipe.device)
        start[..., -1] = -1
        super().__init__(collection, recipe, num_updates, seed, start)
        # Averages a batch's gradients and leaves the constant -1 alone.
        self._gradient_scale = self.last.new_full((collection.width,), 1 / rule.batch_size)
        self._gradient_scale[-1] = 0
        self._decays = rule.weight_decay > 0 or rule.optimiser == "muon"

    def _descend(self, batch: Tensor, rate: Tensor) -> Tensor:
        residuals = self.last.bmm(batch.mT)
        self._optimiser.step([residuals.bmm(batch).mul_(self._gradient_scale)], rate)
        if self._decays:
            self.last[..., -1] = -1
        return residuals

    def predict(self, inputs: Tensor) -> Tensor:
        """With the first episode's model."""
        return inputs @ self.weights()[0, 0, :-1]

    def collected_outputs(self, positions: np.ndarray, *, last: bool = False) -> tuple[Tensor, Tensor]:
        """Each item is predicted by the model of its own episode."""
        index = torch.as_tensor(positions, device=self.device)
        episodes = index // (self.collection.index.capacity // len(self.last))
        inputs, labels = self.collection.take(index)
        weights = self.weights("last" if last else None)[episodes, 0, :-1]
        return (inputs * weights).sum(1), labels

    def module(self, weights: str | None = None) -> nn.Module:
        """A copy of the first episode's model."""
        layer = nn.utils.skip_init(nn.Linear, self.collection.width - 1, 1, bias=False)
        layer.weight.data = self.weights(weights)[0, :, :-1].clone()
        return layer
