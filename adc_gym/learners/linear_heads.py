"""A linear head with squared loss for each of N episodes, on rows of one shared table."""

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.core.collection import Items
from adc_gym.learners.base import Recipe
from adc_gym.learners.least_squares import BatchedLearner, RowCollection
from adc_gym.tasks.linear import Projection, mean_and_spread


class DrawnRows(RowCollection):
    """Each position points to a row (x, y) of a table that the episodes share.

    Args:
        order: The row at each position, shape (N, K, capacity).

    Attributes:
        label_scale: None, or each episode's mean and spread of y, shape (N, outputs). Rows come standardised by them.
    """

    def __init__(self, table: Tensor, order: Tensor, num_features: int, *, hold_out_probes: bool) -> None:
        super().__init__(table, np.full(order.shape[:2], order.shape[2]), hold_out_probes=hold_out_probes)
        self.num_features = num_features
        self.label_scale: tuple[Tensor, Tensor] | None = None
        self._order = order

    def standardise_by(self, positions: Tensor) -> None:
        """Take each episode's scale from the labels at these positions, shape (N, items)."""
        self.label_scale = mean_and_spread(self.rows(positions)[..., self.num_features :])

    def episodes_of(self, positions: Tensor) -> Tensor:
        return positions // self._order[0].numel()

    def rows(self, positions: Tensor) -> Tensor:
        rows = super().rows(self._order.view(-1).index_select(0, positions.flatten()).view(positions.shape))
        if self.label_scale is not None:
            mean, spread = self.label_scale
            # The positions along the last axis of a batch belong to one episode.
            episodes = self.episodes_of(positions[:, :1] if positions.ndim > 1 else positions)
            rows[..., self.num_features :].sub_(mean[episodes]).div_(spread[episodes])
        return rows

    def take(self, positions: Tensor) -> Items:
        rows = self.rows(positions)
        return rows[:, : self.num_features], rows[:, self.num_features :]


class LinearHeads(BatchedLearner):
    """The models have the shape (N, outputs, d). The last feature is the constant 1."""

    collection: DrawnRows

    def __init__(
        self, collection: DrawnRows, recipe: Recipe, num_updates: int, seed: int, projection: Projection
    ) -> None:
        num_outputs = collection.width - collection.num_features
        shape = (collection.index.shape[0], num_outputs, collection.num_features)
        start = torch.zeros(shape, dtype=torch.float32, device=recipe.device)
        super().__init__(collection, recipe, num_updates, seed, start)
        self._projection = projection

    def _descend(self, batch: Tensor, rate: Tensor) -> Tensor:
        inputs = batch[..., : self.collection.num_features]
        targets = batch[..., self.collection.num_features :]
        residuals = self.last.bmm(inputs.mT).sub_(targets.mT)
        self._optimiser.step([residuals.bmm(inputs).div_(batch.shape[1])], rate)
        return residuals

    def unscaled(self, which: str | None = None) -> Tensor:
        """`weights` that give outputs in the labels' own units."""
        if self.collection.label_scale is None:
            return self.weights(which)
        mean, spread = self.collection.label_scale
        weights = self.weights(which) * spread[..., None]
        weights[..., -1] += mean
        return weights

    def predict(self, inputs: Tensor) -> Tensor:
        """From features to targets as the collection gives them, with the first episode's model."""
        return inputs @ self.weights()[0].T

    def collected_outputs(self, positions: np.ndarray, *, last: bool = False) -> tuple[Tensor, Tensor]:
        """Each item is predicted by the model of its own episode. The positions come in order of episode."""
        index = torch.as_tensor(positions, device=self.device)
        inputs, targets = self.collection.take(index)
        episodes = self.collection.episodes_of(index)
        places = torch.arange(len(index), device=self.device) - torch.searchsorted(episodes, episodes)
        padded = inputs.new_zeros(len(self.last), int(places.max()) + 1, inputs.shape[1])
        padded[episodes, places] = inputs
        outputs = padded.bmm(self.weights("last" if last else None).mT)
        return outputs[episodes, places], targets

    def module(self, weights: str | None = None) -> nn.Module:
        """A copy of the first episode's model, from the original inputs to logits or to labels."""
        model = self.recipe.model()
        model.projection.load_state_dict(self._projection.state_dict())
        model.weight.data.copy_(self.unscaled(weights)[0])
        return model.to(self.device)
