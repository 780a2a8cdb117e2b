"""A closed-form head that stands in for the real model, so that a retraining takes well under a millisecond.

It is ridge regression on the kernel principal components of the real model's features, in float32 on the CPU.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

RIDGE = 0.1
_MOST_LANDMARKS = 1024
_MOST_COMPONENTS = 384
_LEAST_EIGENVALUE = 1e-3
_MOST_NUMBERS = 256  # Per label.
_CHUNK_SIZE = 4096


@dataclass(frozen=True)
class KernelMap:
    """Turns features into points whose inner products approximate a Laplace kernel (the Nystroem method)."""

    landmarks: Tensor
    bandwidth: float
    projection: Tensor

    @classmethod
    def fit(cls, features: Tensor, rng: np.random.Generator) -> Self:
        landmarks = _cleaned(features)[rng.permutation(len(features))[:_MOST_LANDMARKS]]
        distances = _distances(landmarks, landmarks)
        bandwidth = float(distances.median()) or 1.0
        values, vectors = torch.linalg.eigh((-distances / bandwidth).exp())
        kept = torch.nonzero(values > _LEAST_EIGENVALUE)[-_MOST_COMPONENTS:, 0]
        return cls(landmarks, bandwidth, vectors[:, kept] / values[kept].sqrt())

    def __call__(self, features: Tensor) -> Tensor:
        chunks = (_distances(chunk, self.landmarks) for chunk in _cleaned(features).split(_CHUNK_SIZE))
        return torch.cat([(-distances / self.bandwidth).exp() @ self.projection for distances in chunks])


def _cleaned(features: Tensor) -> Tensor:
    return features.cpu().float().nan_to_num(0, 0, 0)


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """In double precision, because a user's features may be huge, or far from zero and close together."""
    return torch.cdist(first.double(), second.double()).float().nan_to_num(0)


def are_classes(labels: Tensor) -> bool:
    return labels.ndim == 1 and not labels.is_floating_point()


def targets_of(labels: Tensor) -> Tensor:
    """A row per item. Classes are one-hot; any other label is read as numbers, scaled to a total variance of 1."""
    if are_classes(labels):
        return F.one_hot(labels.cpu().unique(return_inverse=True)[1]).float()
    numbers = labels.cpu().reshape(len(labels), -1)
    numbers = numbers[:, :: math.ceil(numbers.shape[1] / _MOST_NUMBERS)].double().nan_to_num(0, 0, 0)
    centred = numbers - numbers.mean(0)
    spread = float(centred.square().sum(1).mean().sqrt())
    return (centred / (spread or 1)).float()


@dataclass(frozen=True)
class RidgeHead:
    """Ridge regression from points of d numbers to targets of c numbers.

    Attributes:
        gram: The sum of the learnt points' outer products, plus the ridge, shape (d, d).
        moments: The sum of their outer products with their targets, shape (d, c).
        has_classes: Whether the targets are probabilities of classes.
    """

    gram: Tensor
    moments: Tensor
    has_classes: bool

    @classmethod
    def fit(cls, points: Tensor, targets: Tensor, *, has_classes: bool) -> Self:
        gram = points.T @ points
        gram.diagonal().add_(RIDGE)
        return cls(gram, points.T @ targets, has_classes)

    def with_items(self, points: Tensor, targets: Tensor) -> Self:
        return replace(self, gram=self.gram.addmm(points.T, points), moments=self.moments.addmm(points.T, targets))

    @cached_property
    def covariance(self) -> Tensor:
        """That of the weights, when the head is read as a Gaussian process whose noise variance is the ridge."""
        return RIDGE * torch.cholesky_inverse(torch.linalg.cholesky(self.gram.double())).float()

    @cached_property
    def weights(self) -> Tensor:
        return self.covariance @ self.moments / RIDGE

    def predict(self, points: Tensor) -> Tensor:
        return self._answers(points @ self.weights)

    def predict_after(self, batch_points: Tensor, batch_targets: Tensor, points: Tensor) -> Tensor:
        """What `with_items` and then `predict` would give for each of several batches, by a low-rank update.

        Args:
            batch_points: Shape (batches, size, d).
            batch_targets: Shape (batches, size, c).
            points: Shape (n, d).

        Returns:
            Shape (batches, n, c).
        """
        directions = batch_points @ self.covariance
        batch_covariances = directions @ batch_points.mT
        batch_covariances.diagonal(dim1=1, dim2=2).add_(RIDGE)
        steps = torch.linalg.solve(batch_covariances, batch_targets - batch_points @ self.weights)
        return self._answers(points @ self.weights + (directions @ points.T).mT @ steps)

    def _answers(self, outputs: Tensor) -> Tensor:
        """Least squares on one-hot targets is underconfident, the more so the more classes there are."""
        if not self.has_classes:
            return outputs
        sharpness = 4 + 2 * math.log(outputs.shape[-1])
        return (sharpness * outputs).softmax(-1)
