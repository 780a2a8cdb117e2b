"""Logistic regression on the table, which is hard to beat where labels are noisy or a class is rare."""

import warnings
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from adc_gym.learners.head.calibration import split_folds
from adc_gym.learners.head.views import Views

INVERSE_PENALTY = 0.3
MAX_ITERATIONS = 60
UNSEEN_LOGIT = -10.0
NUM_FOLDS = 5


@dataclass(frozen=True)
class Logistic:
    """`slopes` have the shape (table columns + sources, classes)."""

    slopes: Tensor
    intercepts: Tensor

    @classmethod
    def fit(cls, views: Views, labels: Tensor, num_classes: int) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        inputs = views.table_and_sources()
        seen = labels.unique()
        slopes = torch.zeros(inputs.shape[1], num_classes)
        intercepts = torch.full((num_classes,), UNSEEN_LOGIT).index_fill(0, seen, 0)
        if len(seen) > 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                model = LogisticRegression(C=INVERSE_PENALTY, max_iter=MAX_ITERATIONS)
                model.fit(inputs.numpy(), labels.numpy())
            fitted = seen[-len(model.coef_) :]  # Of two classes, only the second gets a row.
            slopes[:, fitted] = torch.from_numpy(model.coef_.T).float()
            intercepts[fitted] = torch.from_numpy(model.intercept_).float()
        return cls(slopes, intercepts)

    def __call__(self, views: Views) -> Tensor:
        """Log-probabilities, shape (n, classes)."""
        return (views.table_and_sources() @ self.slopes + self.intercepts).log_softmax(1).clamp(min=UNSEEN_LOGIT)


def cross_validate(views: Views, labels: Tensor, num_classes: int, seed: int) -> Tensor:
    """Each item's log-probabilities from a model that was fitted without its fold."""
    held_out = torch.zeros(len(labels), num_classes)
    for own, others in split_folds(len(labels), NUM_FOLDS, seed):
        held_out[own] = Logistic.fit(views.take(others), labels[others], num_classes)(views.take(own))
    return held_out
