"""The world of N episodes on the generated task, advanced together by batched tensor operations."""

import numpy as np
import torch
from torch import Tensor

from adc_gym.errors import InputError
from adc_gym.learning.estimators import Estimator
from adc_gym.learning.linear import LinearLearner
from adc_gym.learning.shelves import Shelves
from adc_gym.settings import Settings
from adc_gym.simulation import LOSS_LIMIT, draw_seed, make_estimator
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.views import GeneratedView

MAX_VALUES = 2**29  # All items are drawn at reset; this many take 2 GB.


class GeneratedSimulation:
    """Draws N problems and every item that they could sell, so that arrivals do not depend on actions.

    Any mean loss here is v M v / 2, for the model v = (theta, -1) and the items' second moments M.
    The true moments and the sums over collected items stand side by side in one tensor, so one
    product gives all true and all empirical losses.

    Attributes:
        regret: Each episode's minimax regret so far, shape (N,).
    """

    def __init__(
        self, task: GeneratedTask, settings: Settings, warm_up: np.ndarray, num_episodes: int, rng: np.random.Generator
    ) -> None:
        self._settings, self._device = settings, settings.device
        shape, width = (num_episodes, task.num_sources), task.num_features + 1
        capacity = int(settings.budget) - int(warm_up[1:].sum())
        if num_episodes * task.num_sources * capacity * width > MAX_VALUES:
            raise InputError(
                f"episodes x sources x budget x (features + 1) may be at most {MAX_VALUES:,} on the "
                "generated task; lower the budget or the number of environments"
            )
        self.problems = task.draw(num_episodes, rng)
        self.regret = np.zeros(num_episodes)

        # Standard normal rows times this matrix are rows (x, y).
        mixing = np.tile(np.eye(width), (*shape, 1, 1))
        mixing[..., :-1, -1], mixing[..., -1, -1] = self.problems.weights, self.problems.noise
        matrices = torch.as_tensor(mixing, dtype=torch.float32, device=self._device).flatten(0, 1)
        generator = torch.Generator(self._device).manual_seed(draw_seed(rng))
        normal = torch.randn(
            (len(matrices), capacity, width), generator=generator, dtype=torch.float32, device=self._device
        )
        self._items = normal.bmm(matrices).view(-1, width)
        truth = matrices.mT.bmm(matrices) / 2
        self._moments = torch.stack([truth, torch.zeros_like(truth)], 1)
        self._sums = self._moments[:, 1]
        self._forms = self._moments.view(num_episodes, -1, width * width).mT

        held_out = settings.estimator == "held-out"
        self._shelves = Shelves(np.full(shape, capacity), self._device, hold_out_probes=held_out)
        self.learner = LinearLearner(
            self._items, self._shelves, settings.update, num_updates=settings.updates, seed=draw_seed(rng)
        )
        exact = (settings.estimator, settings.refresh_every, settings.subset_size) == ("empirical", 1, None)
        estimator_rng = np.random.default_rng(draw_seed(rng))
        self._estimator: Estimator | None = None if exact else make_estimator(self.learner, settings, estimator_rng)
        self._collect(np.arange(len(matrices)), np.tile(warm_up, num_episodes))
        self._measure()

    def step(self, shelves: np.ndarray, amounts: np.ndarray | None, num_updates: int) -> np.ndarray:
        if amounts is not None:
            self._collect(shelves, amounts)
        self.learner.train(shelves, num_updates)
        worst = self._measure().reshape(self._shelves.shape).max(1)
        # The optimum is exact but float32 losses are not, hence the floor at zero.
        regret = np.maximum(np.fmin(worst, LOSS_LIMIT) - self.problems.value, 0)
        self.regret += regret
        return -regret if self._settings.reward else np.zeros_like(regret)

    def test_scores(self, *, quick: bool = False) -> np.ndarray:
        """Each source's true loss under the reported weights, shape (N, K)."""
        return self.true_losses(self.learner.weights)

    def true_losses(self, weights: Tensor) -> np.ndarray:
        losses = self._losses(weights)[:, 0].reshape(self._shelves.shape)
        return np.where(np.isfinite(losses), losses, np.inf).astype(float)

    def view(self) -> GeneratedView:
        return GeneratedView(self._items, self._shelves, self._settings.purchase_size)

    def _collect(self, shelves: np.ndarray, amounts: np.ndarray) -> None:
        """All prices are 1 and no source runs dry, so every episode buys the same amount."""
        if self._estimator is None:
            first = self._shelves.starts[shelves] + self._shelves.counts[shelves]
            positions = torch.from_numpy(first[:, None] + np.arange(amounts[0])).to(self._device)
            batch = torch.embedding(self._items, positions)
            self._sums.index_add_(0, torch.from_numpy(shelves).to(self._device), batch.mT.bmm(batch))
        self._shelves.add(shelves, amounts)
        if self._estimator is not None:
            self._estimator.arrive(shelves, amounts)

    def _measure(self) -> np.ndarray:
        """Refresh the observed losses and return the true ones, for the last weights."""
        losses = self._losses(self.learner.last)
        if self._estimator is None:
            self.support = self._shelves.counts
            self.loss = losses[:, 1] / (2 * self.support)
        else:
            self.loss, self.support = self._estimator.estimate()
        return losses[:, 0]

    def _losses(self, weights: Tensor) -> np.ndarray:
        """Per shelf, the true loss and the collected items' sum of squared residuals."""
        outer = (weights.mT * weights).view(len(weights), 1, -1)
        return outer.bmm(self._forms).cpu().numpy().reshape(-1, 2)
