"""An episode on real data: a pool whose labels are hidden until bought."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from adc_gym.core.arrivals import Arrivals, window_size
from adc_gym.core.collection import Collection, Items
from adc_gym.core.observation import LOSS_LIMIT
from adc_gym.core.randomness import PrivateRandomness, draw_seed
from adc_gym.data.split import Split
from adc_gym.envs.settings import Settings, open_ledger
from adc_gym.envs.simulation import Simulation
from adc_gym.errors import InputError
from adc_gym.estimates.estimators import Estimator
from adc_gym.estimates.pool import DetectionEstimator, PoolEstimator
from adc_gym.learners.base import Recipe
from adc_gym.learners.reading import candidates_of, source_scores
from adc_gym.learners.trainer import brief_updates, learner_class, start_learner, trial
from adc_gym.picking.candidates import apply_picker, get_picker
from adc_gym.tasks.task import Task

_MOST_REWARD_ITEMS = 100
_ITEMS_PER_REWARD_ITEM = 5
_IMAGES_DETECTED_PER_PICK = 16


class DataSimulation(Simulation):
    """One episode on a `Task`.

    Attributes:
        reward_split: The items that the reward is measured on. They are what would arrive last, so setting them aside
            changes no earlier purchase.
    """

    STATE = (
        "collection",
        "learner",
        "arrivals",
        "_randomness",
        "_picker_rng",
        "_num_picked",
        "_picked_at",
        "_reward_score",
    )

    def __init__(
        self, task: Task, settings: Settings, warm_up: np.ndarray, num_episodes: int, rng: np.random.Generator
    ) -> None:
        self._task = task
        self.settings = settings
        self._randomness = PrivateRandomness(draw_seed(rng), settings.device)
        learner_seed = draw_seed(rng)
        self.estimator_seed = draw_seed(rng)
        self._picker = get_picker(settings.picker)
        self._picker_rng = np.random.default_rng([self.estimator_seed, 1])
        self.arrivals = Arrivals(task.pool.sources, task.sizes, self.num_reserved(task, settings), rng)
        self._num_picked = np.zeros_like(task.sizes)  # The places of each source that the picker has filled...
        self._picked_at = 0  # ...with the model that had learnt from this many labels.
        self._reward_score = 0.0
        self._most_labels = open_ledger(task, settings.budget).most_labels()
        self._window = window_size(self._most_labels, len(task.source_names), task.encoder)
        recipe = settings.recipe(task, task.pool.subset(np.sort(self.arrivals.firsts(self._window))))
        with self.randomness():
            self.collection = Collection(task.sizes, settings.device, hold_out_probes=settings.estimator == "held-out")
            self._warm_up(recipe, warm_up, learner_seed)
            if settings.reward:
                self.reward_split = task.pool.subset(self.arrivals.reserved).loaded(settings.device)
                self._reward_score = self._worst_reward_score()

    @classmethod
    def num_reserved(cls, task: Any, settings: Settings) -> np.ndarray:
        if not settings.reward:
            return np.zeros_like(task.sizes)
        sizes = np.minimum(task.sizes // _ITEMS_PER_REWARD_ITEM, min(_MOST_REWARD_ITEMS, task.sample_size // 3))
        if not sizes.any():
            raise InputError(
                f"the reward needs a source with at least {_ITEMS_PER_REWARD_ITEM} items; pass reward=False"
            )
        return sizes

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"objective": self.learner.objective_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.learner.load_objective_state(state["objective"])

    def randomness(self) -> AbstractContextManager[object]:
        return self._randomness.active()

    def deliver(self, sources: np.ndarray, amounts: np.ndarray) -> None:
        source = int(sources[0])
        amount = int(amounts[0])
        if self.settings.picker != "random":
            self._pick(source, amount)
        self._collect(source, amount)

    def reward(self) -> np.ndarray:
        before = self._reward_score
        if self.settings.reward:
            self._reward_score = self._worst_reward_score()
        return np.array([self._reward_score - before])

    def test_scores(self, *, quick: bool = False) -> np.ndarray:
        with self._aside():
            split = self._test_sample if quick else self._task.test
            return source_scores(self.learner, split, len(self._task.source_names), exact=not quick)[None]

    def upcoming(self, source: int) -> Tensor:
        items = self.arrivals.next(source, self._num_sold(source), self.settings.purchase_size)
        if not len(items):
            return self.collection.inputs[:0]
        with self._aside():
            return self._task.pool.take_inputs(items).to(self.settings.device)

    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        return trial(self.learner.recipe, train, check, brief_updates(self.settings.updates), seed)

    def make_estimator(self) -> Estimator:
        pool = self.learner.recipe.pool
        if self.settings.estimator == "pool" and pool is not None:
            estimator = DetectionEstimator if self._task.objective.kind == "detection" else PoolEstimator
            return estimator(pool, np.random.default_rng(self.estimator_seed))
        return super().make_estimator()

    def _warm_up(self, recipe: Recipe, amounts: np.ndarray, seed: int) -> None:
        """The first items are picked too, if the learner can describe items before it has a label."""
        sources = np.flatnonzero(amounts)
        if learner_class(recipe.model).starts_without_labels:
            self.learner = start_learner(recipe, self.collection, self.settings.updates, seed)
            for source in sources.tolist():
                self.deliver(np.array([source]), amounts[[source]])
            self.learner.step(sources[:1], 0)
        else:
            for source in sources.tolist():
                self._collect(source, int(amounts[source]))
            self.learner = start_learner(recipe, self.collection, self.settings.updates, seed)

    def _aside(self) -> AbstractContextManager[object]:
        """A generator of its own, so that looking never changes the episode."""
        return PrivateRandomness(0, self.settings.device).active()

    @cached_property
    def _test_sample(self) -> Split:
        return self._task.test.sample(self._task.sample_size).loaded(self.settings.device)

    def _num_sold(self, source: int) -> int:
        return int(self.collection.index.counts[source])

    def _collect(self, source: int, amount: int) -> None:
        self.collection.add_from(self._task.pool, self.arrivals.next(source, self._num_sold(source), amount))

    def _pick(self, source: int, amount: int) -> None:
        """Fill the places of a purchase. While the model stays as it is, one pick also serves the next purchases."""
        if self.learner.num_learnt != self._picked_at:
            self._picked_at = self.learner.num_learnt
            self._num_picked[:] = 0
        num_sold = self._num_sold(source)
        if num_sold + amount <= self._num_picked[source]:
            return
        num_purchases = max(math.ceil(self._expected_sales(source) / amount), 1)
        count = min(num_purchases * amount, self.arrivals.size(source) - num_sold)
        self.arrivals.pick(
            source,
            num_sold + np.arange(count),
            self._choose,
            self._picker_rng,
            window=self._window,
            probes=self.settings.needs_probes,
            num_ahead=count - amount,
        )
        self._num_picked[source] = num_sold + count

    def _expected_sales(self, source: int) -> float:
        """The labels that a source will sell before the model changes, if it keeps its share of them."""
        settings = self.settings
        labels_per_update = settings.purchase_size / settings.buy_every * settings.steps / settings.updates
        num_collected = len(self.collection)
        num_coming = min(self.learner.labels_until_change(labels_per_update), self._most_labels - num_collected)
        return num_coming * self._num_sold(source) / max(num_collected, 1)

    def _choose(self, items: np.ndarray, count: int) -> np.ndarray:
        if self._task.objective.kind == "detection":  # They come in random order.
            items = items[: _IMAGES_DETECTED_PER_PICK * count]
        candidates = candidates_of(self.learner, self._task.pool.take_inputs, items)
        return apply_picker(self._picker, candidates, count, self._picker_rng)

    def _worst_reward_score(self) -> float:
        """0 while no source's score is defined."""
        scores = source_scores(self.learner, self.reward_split, len(self._task.source_names))
        worst = np.fmin.reduce(self._task.metric.sign * scores)
        return float(np.nan_to_num(np.clip(worst, -LOSS_LIMIT, LOSS_LIMIT)))
