"""Learners that take no gradient steps, but fit all the labels anew whenever there are enough more."""

from abc import abstractmethod

import numpy as np
from torch import Tensor

from adc_gym.learners.base import Learner

_GROWTH_BETWEEN_FITS = 1.25  # So all the fits of an episode cost a few times its last one.


class RefittingLearner(Learner):
    """Its last fit comes with the last of the updates that it was promised, and has every label.

    Attributes:
        num_fitted: The items in the collection at the latest fit.
    """

    num_fitted = 0
    _updates_passed = 0

    @abstractmethod
    def fit(self, inputs: Tensor, labels: Tensor, sources: Tensor) -> None:
        """Learn from all the items that may be trained on. They are on the CPU."""

    def learn(self, chosen: np.ndarray, num_updates: int) -> None:
        self._updates_passed += num_updates
        num_items = len(self.collection)
        is_due = self._updates_passed >= self.num_updates or num_items >= _GROWTH_BETWEEN_FITS * self.num_fitted
        if is_due and num_items > self.num_fitted:
            self.num_fitted = num_items
            self.fit(*self.collection.training_items())
