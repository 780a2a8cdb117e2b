"""Online least squares for N episodes at once, with gradients in closed form."""

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.learning.mixtures import make_mixture
from adc_gym.learning.optimisers import make_optimiser, update_average
from adc_gym.learning.rules import UpdateRule
from adc_gym.learning.shelves import Shelves
from adc_gym.tasks.objectives import bounded


class LinearLearner:
    """One linear model per episode, trained on the items that its shelves hold.

    An item is a row (x, y) and a model is a row (theta, -1), so their product is the residual.

    Attributes:
        last: The models after the latest update, shape (N, 1, d + 1).
        average: The same with averaged weights.
    """

    def __init__(self, items: Tensor, shelves: Shelves, rule: UpdateRule, *, num_updates: int, seed: int):
        self.shelves, self.rule, self.updates_done = shelves, rule, 0
        self._items, self._decays = items, rule.weight_decay or rule.optimiser == "muon"
        num_episodes, width = shelves.shape[0], items.shape[1]
        self.last = items.new_zeros(num_episodes, 1, width)
        self.last[..., -1] = -1
        self.average = self.last.clone()
        # Averages a batch's gradients and leaves the constant -1 alone.
        self._scale = items.new_full((width,), 1 / rule.batch_size)
        self._scale[-1] = 0
        self._generator = torch.Generator(items.device).manual_seed(seed)
        self._mixture = make_mixture(rule, shelves, self._generator)
        self._optimiser = make_optimiser([self.last], rule, num_updates)

    @property
    def weights(self) -> Tensor:
        """The weights that the update rule reports."""
        return self.average if self.rule.weights == "average" else self.last

    def module(self, weights: str) -> nn.Module:
        """A copy of the first episode's `last` or `average` weights."""
        layer = nn.utils.skip_init(nn.Linear, self.last.shape[2] - 1, 1, bias=False)
        layer.weight.data = (self.average if weights == "average" else self.last)[0, :, :-1].clone()
        return layer

    def train(self, chosen: np.ndarray, num_updates: int) -> None:
        shelves_chosen = torch.from_numpy(chosen[:, None]).to(self._items.device)
        for _ in range(num_updates):
            shelves = self._mixture.draw(shelves_chosen, self.rule.batch_size)
            batch = torch.embedding(self._items, self.shelves.draw(shelves, self._generator))
            residuals = self.last.bmm(batch.mT)
            if self._mixture.needs_feedback:
                self._mixture.feedback(shelves, bounded(residuals[:, 0].square() / 2))
            self.updates_done += 1
            self._optimiser.step([residuals.bmm(batch).mul_(self._scale)], self.updates_done)
            if self._decays:
                self.last[..., -1] = -1
            update_average([self.average], [self.last], self.rule, self.updates_done)

    def assess(self, positions: np.ndarray, *, last: bool = False) -> np.ndarray:
        """The loss and the difficulty of collected items, shape (2, n)."""
        index = torch.as_tensor(positions, device=self._items.device)
        weights = (self.last if last else self.weights)[index // (len(self._items) // len(self.last)), 0]
        losses = (self._items[index] * weights).sum(1).square() / 2
        return torch.stack([losses, bounded(losses)]).cpu().numpy()

    def meet(self, shelves: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The difficulty of the newest items, and their trust. Generated labels are never doubted."""
        owners, places = self.shelves.newest(shelves, amounts)
        return self.assess(self.shelves.starts[owners] + places)[1], np.ones(len(places))

    def has_diverged(self) -> bool:
        return not self.last.isfinite().all()
