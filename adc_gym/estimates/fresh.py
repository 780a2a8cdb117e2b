"""Judging sources by their new items, which the model had not learnt from when it scored them. That costs no label."""

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.collection import Collection
from adc_gym.core.observation import Estimate
from adc_gym.core.prediction_log import PredictionLog, Predictions
from adc_gym.core.state import Stateful
from adc_gym.estimates.noise import NoiseModel
from adc_gym.learners.base import Learner
from adc_gym.tasks.objectives import Objective

FORGETTING = 4
_ITEMS_AT_ONCE = 256
_GROWTH_BETWEEN_REVISIONS = 1.05
_NEAR_MISS_POWER = 3


def fading(labels_then: np.ndarray | int, labels_now: np.ndarray | int) -> np.ndarray:
    """How much an item still counts. A source that is not bought from for a while loses support."""
    return np.asarray(labels_then / np.maximum(labels_now, 1)) ** FORGETTING


class FreshEvidence(Stateful):
    """A prediction log, with what it shows so far: each source's difficulty, and which labels to doubt.

    Args:
        shape: The numbers of episodes and sources.
        doubts_labels: Whether to look for random labels.
    """

    STATE = ("log", "noise", "_totals", "_support", "_num_items", "_items", "_revised_at")

    def __init__(self, shape: tuple[int, ...], num_classes: int, *, doubts_labels: bool) -> None:
        num_episodes, num_sources = shape
        self.log = PredictionLog()
        self.noise = NoiseModel(num_sources, num_classes)
        self._shape = shape
        self._doubts_labels = doubts_labels
        self._totals = np.zeros(num_episodes * num_sources)
        self._support = np.zeros(num_episodes * num_sources)
        self._num_items = np.zeros(num_episodes, np.int64)
        self._items: list[list[int]] = [[] for _ in range(num_sources)]
        self._revised_at = 0

    def estimate(self) -> Estimate:
        """The mean difficulty of the items that arrived at random, weighted by fading, trust and the metric."""
        return Estimate(self._totals / np.where(self._support > 0, self._support, 1), self._support)

    def record(self, new: Predictions, objective: Objective, bought: Tensor) -> np.ndarray:
        """Add a batch to the log, and return the trust in its labels. `bought` holds all labels so far."""
        self.log.append(new)
        difficulties = np.empty(len(new.items))
        trust = np.empty(len(new.items))
        num_chunks = -(-len(new.items) // _ITEMS_AT_ONCE) if self._doubts_labels else 1
        for rows in np.array_split(np.arange(len(new.items)), num_chunks):
            difficulties[rows], trust[rows] = self._weigh(new if num_chunks == 1 else new.rows(rows), objective, bought)

        num_episodes, num_sources = self._shape
        num_items = self._num_items + np.bincount(new.sources // num_sources, minlength=num_episodes)
        kept = fading(self._num_items, num_items).repeat(num_sources)
        weights = trust * new.random * objective.emphasis(new.labels, bought).cpu().numpy()
        self._num_items = num_items
        self._totals = kept * self._totals + np.bincount(new.sources, weights * np.fmin(difficulties, 1), len(kept))
        self._support = kept * self._support + np.bincount(new.sources, weights, len(kept))
        return trust

    def score_new_items(self, learner: Learner, sources: np.ndarray, places: np.ndarray, random: np.ndarray) -> None:
        """Record what a learner says about items just collected, and weigh its collection by what is now known."""
        collection = learner.collection
        positions = collection.index.starts[sources] + places
        outputs, labels = learner.collected_outputs(positions)
        model_labels = (int(collection.index.counts.sum()) - len(positions)) // self._shape[0]
        new = Predictions(model_labels, positions, sources, outputs, labels, random)
        trust = self.record(new, learner.objective, collection.labels)
        self._weigh_collection(collection, positions, trust)

    def doubted_items(self) -> tuple[np.ndarray, np.ndarray]:
        """The items of the sources that look noisy, and the trust in each by what is known now."""
        noisy = np.flatnonzero(self.noise.rates).tolist()
        items = np.array([item for source in noisy for item in self._items[source]], np.int64)
        return items, np.concatenate([np.zeros(0), *map(self.noise.trust_in, noisy)])

    def _weigh(self, new: Predictions, objective: Objective, bought: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each item's difficulty and trust."""
        difficulties = objective.assess(new.outputs, new.labels)[1].double().cpu().numpy()
        chance = objective.chance_losses(new.outputs, new.labels, bought) if self._doubts_labels else None
        if chance is None:
            return difficulties, np.ones(len(difficulties))
        trust = self.noise.weigh(new.sources, chance)
        for item, source in zip(new.items.tolist(), new.sources.tolist(), strict=True):
            self._items[source].append(item)
        if not objective.classes:
            # A random number that happens to lie near the truth is trusted, and inflates the error.
            difficulties *= (1 - self.noise.rates[new.sources]) ** _NEAR_MISS_POWER
        return difficulties, trust

    def _weigh_collection(self, collection: Collection, positions: np.ndarray, trust: np.ndarray) -> None:
        """Enter the trust in new items. That in the earlier ones is revised only now and then, since they are many."""
        if not self.noise.rates.any():
            collection.trust = None
            return
        if collection.trust is None or len(collection) > _GROWTH_BETWEEN_REVISIONS * self._revised_at:
            self._revised_at = len(collection)
            collection.trust = torch.ones(collection.index.capacity, device=collection.device)
            positions, trust = self.doubted_items()
        collection.trust[positions] = torch.from_numpy(trust).to(collection.trust)
