"""What the utility model is told about a candidate, whose label nobody knows yet."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from adc_gym.rambo.head import RIDGE, RidgeHead

NUM_INPUTS = 6  # The five of `describe`, and the redundancy.
_LEAST_SPREAD = 1e-12


@dataclass(frozen=True)
class Examples:
    """Items as the head sees them.

    Attributes:
        points: Shape (n, d).
        targets: From their labels or pseudo-labels, shape (n, c).
        weights: How much each counts in a score, shape (n,).
    """

    points: Tensor
    targets: Tensor
    weights: Tensor

    @classmethod
    def unweighted(cls, points: Tensor, targets: Tensor) -> Self:
        return cls(points, targets, points.new_ones(len(points)))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(self.points[rows], self.targets[rows], self.weights[rows])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            torch.cat([self.points, other.points]),
            torch.cat([self.targets, other.targets]),
            torch.cat([self.weights, other.weights]),
        )

    def score(self, predictions: Tensor) -> Tensor:
        """Minus the weighted squared error of predictions of shape (..., n, c). For classes that is Brier's score."""
        return -(self.targets - predictions).square().sum(-1) @ self.weights


def pseudo_labelled(points: Tensor, teacher: RidgeHead) -> Examples:
    return Examples.unweighted(points, teacher.predict(points))


@dataclass(frozen=True)
class Descriptions:
    """The candidates of one choice.

    Attributes:
        items: Each one's own inputs, standardised over the candidates, shape (n, NUM_INPUTS - 1).
        points: Their points, shape (n, d).
        directions: The points times the head's covariance, shape (n, d).
        variances: The head's predictive variance at each, noise included, shape (n,).
    """

    items: Tensor
    points: Tensor
    directions: Tensor
    variances: Tensor

    def alone(self) -> Tensor:
        """The inputs of each candidate as a batch of its own, shape (n, 1, NUM_INPUTS)."""
        return self.of_batches(np.arange(len(self.items))[:, None])

    def of_batches(self, batches: np.ndarray) -> Tensor:
        """From rows of shape (batches, size), the inputs of shape (batches, size, NUM_INPUTS).

        The last input is an item's redundancy: its highest correlation, under the head, with another in its batch.
        """
        spreads = self.variances[batches].sqrt()
        covariances = self.directions[batches] @ self.points[batches].mT
        correlations = covariances / (spreads[:, :, None] * spreads[:, None, :])
        correlations.diagonal(dim1=1, dim2=2).zero_()
        return torch.cat([self.items[batches], correlations.amax(2, keepdim=True)], 2)


def describe(head: RidgeHead, candidates: Examples, validation: Examples) -> Descriptions:
    """What learning each of the pseudo-labelled `candidates` would do to `head`.

    The inputs are, in order:
        gain: How far its pseudo-label would move the validation items towards their targets, to first order.
        coverage: How much variance it would remove, whatever its label, at the validation items that are wrong.
        novelty: The head's variance at it.
        surprise: How far the head's answer is from its pseudo-label.
        certainty: How decided its pseudo-label is.
    """
    directions = candidates.points @ head.covariance
    variances = (directions * candidates.points).sum(1).clamp(min=0) + RIDGE
    residuals = candidates.targets - candidates.points @ head.weights

    errors = validation.targets - head.predict(validation.points)
    wanted_change = validation.points.T @ (validation.weights[:, None] * errors)
    gain = ((directions @ wanted_change) * residuals).sum(1) / variances

    wrongness = validation.weights * errors.square().sum(1)
    wrong_gram = validation.points.T @ (wrongness[:, None] * validation.points)
    coverage = ((directions @ wrong_gram) * directions).sum(1) / variances

    surprise = (candidates.targets - head.predict(candidates.points)).square().sum(1)
    certainty = candidates.targets.square().sum(1)
    items = standardised(torch.stack([gain, coverage, variances, surprise, certainty], 1))
    return Descriptions(items, candidates.points, directions, variances)


def standardised(values: Tensor) -> Tensor:
    """Along the first axis. Only the order within one choice matters, and the scale shifts from one to the next."""
    return (values - values.mean(0)) / values.std(0, correction=0).clamp(min=_LEAST_SPREAD)
