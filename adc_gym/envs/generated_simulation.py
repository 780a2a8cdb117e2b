"""N episodes on the generated task, advanced together by batched tensor operations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.observation import LOSS_LIMIT, Estimate
from adc_gym.core.randomness import draw_seed
from adc_gym.envs.batched_simulation import BatchedSimulation, require_room
from adc_gym.envs.settings import Settings
from adc_gym.estimates.estimators import Estimator
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.learners.base import Learner, Recipe
from adc_gym.learners.least_squares import LeastSquares, RowCollection
from adc_gym.tasks.generated import GeneratedTask


class ClosedFormLosses(Estimator):
    """The `empirical` estimate, and the true losses, without scoring an item.

    Any mean loss here is v M v / 2, for the model v = (theta, -1) and the items' second moments M. Each episode's true
    moments and its sums over collected items stand in one matrix, so one product gives all the losses.
    """

    STATE = ("_moments",)

    def __init__(self, true_moments: Tensor, num_episodes: int) -> None:
        """`true_moments` has the shape (N * K, d + 1, d + 1)."""
        self._moments = torch.stack([true_moments / 2, torch.zeros_like(true_moments)], 1)
        self._num_episodes = num_episodes
        self._collected_sums = np.zeros(len(true_moments))
        self._make_views()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_views()  # Pickle turns a view into a copy.

    def _make_views(self) -> None:
        self._sums = self._moments[:, 1]
        self._forms = self._moments.view(self._num_episodes, -1, self._sums[0].numel()).mT

    def add(self, sources: np.ndarray, rows: Tensor) -> None:
        """Count new items, shape (sources, amount, d + 1)."""
        self._sums.index_add_(0, torch.from_numpy(sources).to(rows.device), rows.mT.bmm(rows))

    def true_losses(self, weights: Tensor) -> np.ndarray:
        return self._losses(weights)[:, 0]

    def measure(self, weights: Tensor) -> np.ndarray:
        """The true losses. It also keeps the empirical ones for `estimate`."""
        losses = self._losses(weights)
        self._collected_sums = losses[:, 1]
        return losses[:, 0]

    def estimate(self, learner: Learner, evidence: FreshEvidence) -> Estimate:
        counts = learner.collection.index.counts
        return Estimate(self._collected_sums / (2 * counts), counts)

    def _losses(self, weights: Tensor) -> np.ndarray:
        """Per source, the true loss and the collected items' sum of squared residuals."""
        outer = (weights * weights.mT).view(self._num_episodes, 1, -1)
        return outer.bmm(self._forms).cpu().numpy().reshape(-1, 2)


class GeneratedSimulation(BatchedSimulation):
    """Draws N problems and every item that they could sell, so that arrivals do not depend on actions.

    Attributes:
        regret: Each episode's minimax regret so far, shape (N,).
    """

    STATE = ("collection", "learner", "regret", "_closed_form")
    learner: LeastSquares
    _closed_form: ClosedFormLosses

    def __init__(
        self, task: GeneratedTask, settings: Settings, warm_up: np.ndarray, num_episodes: int, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self._shape = (num_episodes, task.num_sources)
        self._capacity = int(settings.budget) - int(warm_up[1:].sum())
        width = task.num_features + 1
        require_room(num_episodes * task.num_sources * self._capacity * width, "budget x (features + 1)")
        self.problems = task.draw(num_episodes, rng)
        self.regret = np.zeros(num_episodes)

        mixing = self._mixing_matrices(width)
        generator = torch.Generator(settings.device).manual_seed(draw_seed(rng))
        shape = (len(mixing), self._capacity, width)
        normal = torch.randn(shape, generator=generator, dtype=torch.float32, device=settings.device)
        self.collection = RowCollection(
            normal.bmm(mixing).view(-1, width),
            np.full(self._shape, self._capacity),
            hold_out_probes=settings.estimator == "held-out",
        )
        self._closed_form = ClosedFormLosses(mixing.mT.bmm(mixing), num_episodes)
        recipe = Recipe(task.model, task.objective, settings.update, settings.device)
        self.learner = LeastSquares(self.collection, recipe, settings.updates, draw_seed(rng))
        self.estimator_seed = draw_seed(rng)
        self.deliver(np.arange(len(mixing)), np.tile(warm_up, num_episodes))
        self._closed_form.measure(self.learner.last)

    def deliver(self, sources: np.ndarray, amounts: np.ndarray) -> None:
        """All prices are 1 and no source runs dry, so every episode buys the same amount."""
        self._closed_form.add(sources, self.collection.rows(self._next_positions(sources, amounts[0])))
        self.collection.index.add(sources, amounts)

    def reward(self) -> np.ndarray:
        worst = np.maximum.reduce(self._closed_form.measure(self.learner.last).reshape(self._shape), 1)
        # The optimum is exact but float32 losses are not, hence the floor at zero.
        regret = np.maximum(np.fmin(worst, LOSS_LIMIT) - self.problems.value, 0)
        self.regret += regret
        return -regret if self.settings.reward else np.zeros_like(regret)

    def test_scores(self, *, quick: bool = False) -> np.ndarray:
        """Each source's true loss under the reported weights."""
        return self.true_losses(self.learner.weights())

    def true_losses(self, weights: Tensor) -> np.ndarray:
        losses = self._closed_form.true_losses(weights).reshape(self._shape)
        return np.where(np.isfinite(losses), losses, np.inf).astype(float)

    def extras(self) -> dict[str, float]:
        return {"regret": float(self.regret[0])}

    def _mixing_matrices(self, width: int) -> Tensor:
        """Standard normal rows times a source's matrix are its rows (x, y)."""
        mixing = np.tile(np.eye(width), (*self._shape, 1, 1))
        mixing[..., :-1, -1] = self.problems.weights
        mixing[..., -1, -1] = self.problems.noise
        return torch.as_tensor(mixing, dtype=torch.float32, device=self.settings.device).flatten(0, 1)
