"""N episodes on a linear task, advanced together by batched tensor operations."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.arrivals import Arrivals
from adc_gym.core.observation import LOSS_LIMIT, Estimate
from adc_gym.core.randomness import draw_seed
from adc_gym.envs.batched_simulation import BatchedSimulation, require_room
from adc_gym.envs.settings import Settings
from adc_gym.errors import InputError
from adc_gym.estimates.estimators import Estimator
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.learners.base import Recipe
from adc_gym.learners.linear_heads import DrawnRows, LinearHeads
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.linear import LinearTask, as_logits_of_classes


def loss_coefficients(weights: Tensor) -> Tensor:
    """(W^T W, -2 W), flat, for each model W. |W x - y|^2 is its dot product with (x, y) x^T, plus |y|^2."""
    return torch.cat([weights.mT.bmm(weights), -2 * weights], 1).flatten(1)


class CollectedMoments(Estimator):
    """The `empirical` estimate from each source's sums of (x, y) x^T and |y|^2, without scoring an item."""

    STATE = ("_products", "_squares")

    def __init__(self, collection: DrawnRows) -> None:
        num_sources = len(collection.index.counts)
        shape = (num_sources, collection.width, collection.num_features)
        self._products = torch.zeros(shape, dtype=torch.float32, device=collection.device)
        self._squares = self._products.new_zeros(num_sources)

    def add(self, sources: np.ndarray, rows: Tensor) -> None:
        """Count new items, shape (sources, amount, width)."""
        index = torch.from_numpy(sources).to(rows.device)
        num_features = self._products.shape[2]
        self._products.index_add_(0, index, rows.mT.bmm(rows[..., :num_features]))
        self._squares.index_add_(0, index, rows[..., num_features:].square().sum((1, 2)))

    def estimate(self, learner: Any, evidence: FreshEvidence) -> Estimate:
        index = learner.collection.index
        sums = loss_coefficients(learner.last)[:, None].bmm(self._products.view(*index.shape, -1).mT)
        return Estimate((sums.view(-1) + self._squares).cpu().numpy() / (2 * index.counts), index.counts)


class LinearSimulation(BatchedSimulation):
    """Draws each episode's sources and the order of their items, so that arrivals do not depend on actions.

    Numbers as labels are standardised by each episode's warm-up, so that no label counts before it is bought.

    Attributes:
        drawn: The source behind each action, as an index into the task's `drawn_from`, shape (N, K).
        reward_losses: Each source's loss on the reward split under the reported weights, shape (N, K).
    """

    STATE = ("collection", "learner", "reward_losses", "_closed_form")
    collection: DrawnRows
    learner: LinearHeads
    _closed_form: CollectedMoments

    def __init__(
        self, task: LinearTask, settings: Settings, warm_up: np.ndarray, num_episodes: int, rng: np.random.Generator
    ) -> None:
        self._task = task
        self.settings = settings
        sizes = np.bincount(task.row_sources)
        self._capacity = min(int(settings.budget), int(sizes.max()))
        num_values = self._capacity + task.rows.shape[1] * task.num_features
        require_room(num_episodes * task.num_sources * num_values, "(budget + features x (features + outputs))")
        self.drawn = rng.random((num_episodes, len(sizes))).argsort(1)[:, : task.num_sources]
        # A source sells whole purchases, so that any agent spends the budget in the same number of steps.
        first_amount = int(warm_up[0])
        self._sizes = (sizes - (sizes - first_amount) % settings.purchase_size)[self.drawn]

        device = settings.device
        self.collection = DrawnRows(
            task.rows.to(device),
            self._draw_order(sizes, rng).to(device),
            task.num_features,
            hold_out_probes=settings.estimator == "held-out",
        )
        sources = np.arange(self.drawn.size)
        if not task.classes:
            self.collection.standardise_by(self._next_positions(sources, first_amount).view(num_episodes, -1))
        self._closed_form = CollectedMoments(self.collection)
        objective = replace(GeneratedTask.objective, loss=task.objective.loss)
        recipe = Recipe(task.model, objective, settings.update, device)
        self.learner = LinearHeads(self.collection, recipe, settings.updates, draw_seed(rng), task.projection)
        self.estimator_seed = draw_seed(rng)
        self._reward_products = task.reward.products.flatten(1).to(device)
        self._reward_squares = task.reward.squares.to(device)
        self.deliver(sources, np.tile(warm_up, num_episodes))
        self.reward_losses = self._measure()

    @classmethod
    def num_reserved(cls, task: Any, settings: Settings) -> np.ndarray:
        sizes = np.bincount(task.row_sources)
        if sizes.min() < settings.purchase_size:
            raise InputError(
                f"the source {task.drawn_from[sizes.argmin()]!r} has {sizes.min()} items to sell, which is less than "
                f"one purchase of {settings.purchase_size}; lower purchase_size"
            )
        return super().num_reserved(task, settings)

    def drawn_sizes(self, on_sale: np.ndarray) -> np.ndarray:
        return self._sizes

    def deliver(self, sources: np.ndarray, amounts: np.ndarray) -> None:
        """Episodes differ in their amounts once a source or a budget has run out."""
        for amount in set(amounts.tolist()) - {0}:
            own = sources[amounts == amount]
            self._closed_form.add(own, self.collection.rows(self._next_positions(own, amount)))
        self.collection.index.add(sources, amounts)

    def reward(self) -> np.ndarray:
        if not self.settings.reward:
            return np.zeros(len(self.drawn))
        before = self.reward_losses.max(1)
        self.reward_losses = self._measure()
        return np.subtract(before, self.reward_losses.max(1), dtype=float)

    def test_scores(self, *, quick: bool = False) -> np.ndarray:
        test = self._task.test
        weights = self.learner.unscaled().cpu()
        scores = np.full(self.drawn.shape, np.nan)
        for source in np.intersect1d(self.drawn, test.sources):
            items = np.flatnonzero(test.sources == source)
            inputs = test.take_inputs(items)
            labels = test.take_labels(items)
            for episode, action in np.argwhere(self.drawn == source):
                outputs = inputs @ weights[episode].T
                outputs = as_logits_of_classes(outputs) if self._task.classes else outputs
                scores[episode, action] = self._task.objective.score(outputs, labels)
        return scores

    def _measure(self) -> np.ndarray:
        weights = self.learner.unscaled()
        if not self._task.classes:
            moments = self._task.reward
            weights[..., -1] -= moments.label_mean.to(weights.device)
            weights /= moments.label_spread.to(weights.device)[:, None]
        squared_errors = torch.addmm(self._reward_squares[:, None], self._reward_products, loss_coefficients(weights).T)
        losses = np.take_along_axis(squared_errors.cpu().numpy().T, self.drawn, 1) / 2
        return np.fmin(losses, LOSS_LIMIT)

    def _size_of(self, source: int) -> int:
        return min(int(self._sizes.flat[source]), self._capacity)

    def _draw_order(self, sizes: np.ndarray, rng: np.random.Generator) -> Tensor:
        """The row at each position, shape (N, K, capacity).

        Each source is shuffled once and read as a ring, from a random start in each episode. For any one episode that
        is a shuffle of its own, at a small part of the cost.
        """
        arrivals = Arrivals(self._task.row_sources, sizes, np.zeros_like(sizes), rng)
        lengths = sizes + self._capacity
        rings = [np.resize(arrivals.next(source, 0, sizes[source]), length) for source, length in enumerate(lengths)]
        starts = (lengths.cumsum() - lengths)[self.drawn] + rng.integers(sizes[self.drawn])
        windows = np.lib.stride_tricks.sliding_window_view(np.concatenate(rings, dtype=np.int32), self._capacity)
        return torch.from_numpy(windows[starts])
