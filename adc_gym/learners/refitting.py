"""Learners that take no gradient steps, but fit all the labels anew whenever there are enough more."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from adc_gym.learners.base import Learner

_GROWTH_BETWEEN_FITS = 1.4  # So all the fits of an episode cost a few times its last one.
_MOST_FITS = 25  # While labels are few they grow fast, and a fit has a fixed cost too.
_PROGRESS = ("num_fitted", "_updates_passed", "_fitted_at")


class RefittingLearner(Learner):
    """Its last fit comes with the last of the updates that it was promised, and has every label.

    Attributes:
        num_fitted: The items in the collection at the latest fit.
        has_a_final_fit: Whether it does more once it `is_finished`, and so fits then even without new labels.
    """

    num_fitted = 0
    has_a_final_fit = False
    _updates_passed = 0
    _fitted_at = 0

    @property
    def num_learnt(self) -> int:
        return self.num_fitted

    @property
    def is_finished(self) -> bool:
        return self._updates_passed >= self.num_updates

    @abstractmethod
    def fit(self, inputs: Tensor, labels: Tensor, sources: Tensor) -> None:
        """Learn from all the items that may be trained on. They are on the CPU."""

    def will_change(self, num_updates: int) -> bool:
        num_items = len(self.collection)
        if not num_items:
            return False
        if self._updates_passed + num_updates >= self.num_updates:
            return num_items > self.num_fitted or (self.has_a_final_fit and num_updates > 0)
        return not self.num_fitted or (self._labels_to_wait() <= 0 and self._updates_to_wait() <= num_updates)

    def labels_until_change(self, labels_per_update: float) -> float:
        return max(self._labels_to_wait(), labels_per_update * self._updates_to_wait(), 0) if self.num_fitted else 0

    def learn(self, chosen: np.ndarray, num_updates: int) -> None:
        is_due = self.will_change(num_updates)
        self._updates_passed += num_updates
        if is_due:
            self.num_fitted = len(self.collection)
            self._fitted_at = self._updates_passed
            self.fit(*(each.cpu() for each in self.collection.training_items()))

    def progress(self) -> dict[str, int]:
        """The part of the state that says when the next fit is due."""
        return {name: getattr(self, name) for name in _PROGRESS}

    def load_progress(self, state: Mapping[str, Any]) -> None:
        """A saved model may have none."""
        vars(self).update({name: state.get(name, 0) for name in _PROGRESS})

    def _labels_to_wait(self) -> float:
        return _GROWTH_BETWEEN_FITS * self.num_fitted - len(self.collection)

    def _updates_to_wait(self) -> float:
        return self._fitted_at + self.num_updates / _MOST_FITS - self._updates_passed
