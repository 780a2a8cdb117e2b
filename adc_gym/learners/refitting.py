"""Learners that take no gradient steps, but fit all the labels anew whenever there are enough more."""

from abc import abstractmethod

import numpy as np
from torch import Tensor

from adc_gym.learners.base import Learner

_GROWTH_BETWEEN_FITS = 1.25  # So all the fits of an episode cost a few times its last one.
_MOST_FITS = 25  # While labels are few they grow fast, and a fit has a fixed cost too.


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

    def learn(self, chosen: np.ndarray, num_updates: int) -> None:
        self._updates_passed += num_updates
        num_items = len(self.collection)
        if self.is_finished:
            is_due = num_items > self.num_fitted or (self.has_a_final_fit and num_updates > 0)
        else:
            has_waited = self._updates_passed - self._fitted_at >= self.num_updates / _MOST_FITS
            is_due = not self.num_fitted or (has_waited and num_items >= _GROWTH_BETWEEN_FITS * self.num_fitted)
        if is_due and num_items:
            self.num_fitted = num_items
            self._fitted_at = self._updates_passed
            self.fit(*(each.cpu() for each in self.collection.training_items()))
