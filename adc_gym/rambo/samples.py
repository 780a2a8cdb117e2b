"""Utility samples: subsets of the labelled items, with the score that training on each gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from adc_gym.rambo.transport import transport_distances

SIZES = (0.3, 0.45, 0.6, 0.75)  # Shares of the labelled items. The first half are short, the rest long.
_NUM_COMPONENTS = 16
_MOST_FITTED = 500

Utility = Callable[[np.ndarray], float]


@dataclass(frozen=True)
class Describer:
    """Turns an item's features and group (its source, or its predicted class) into a short vector.

    The vector holds the leading principal components, scaled to a total variance of 1, and the one-hot group.
    """

    mean: Tensor
    axes: Tensor
    num_groups: int

    @classmethod
    def fit(cls, features: Tensor, num_groups: int) -> "Describer":
        features = features.cpu().nan_to_num(0, 0, 0)
        mean = features.mean(0)
        sample = features[:: len(features) // _MOST_FITTED + 1] - mean
        _, spreads, axes = torch.linalg.svd(sample, full_matrices=False)
        scale = spreads[:_NUM_COMPONENTS].norm().clamp(min=1e-12) / len(sample) ** 0.5
        return cls(mean, axes[:_NUM_COMPONENTS].T / scale, num_groups)

    def __call__(self, features: Tensor, groups: np.ndarray) -> np.ndarray:
        components = (features.cpu().nan_to_num(0, 0, 0) - self.mean) @ self.axes
        one_hot = groups[:, None] == np.arange(self.num_groups)
        return np.concatenate([components.numpy(), one_hot], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class UtilitySamples:
    """S subsets of n items.

    Attributes:
        points: The items' descriptions, shape (n, d).
        members: Which items each subset holds, shape (S, n).
        levels: Each subset's index into `SIZES`.
        utilities: Measured by retraining, or interpolated.
        measured: Which utilities come from retraining.
        distances: Each subset's transport distance to the validation set.
    """

    points: np.ndarray
    members: np.ndarray
    levels: np.ndarray
    utilities: np.ndarray
    measured: np.ndarray
    distances: np.ndarray


def draw_subset(groups: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """A mask that favours some groups, to a random degree. Uniform subsets differ by less than training's own noise."""
    favour = rng.uniform(0, 2.5) * rng.standard_normal(groups.max() + 1)
    leaning = favour - np.log(np.maximum(np.bincount(groups), 1))
    return _mask(np.argsort(-leaning[groups] - rng.gumbel(size=len(groups)))[:size], len(groups))


def interpolate(points: np.ndarray, subset: np.ndarray, measured: np.ndarray, utilities: np.ndarray) -> float:
    """Between the two measured subsets whose mean descriptions are nearest, the nearer weighing more."""
    means = measured @ points / measured.sum(1, keepdims=True)
    distances = np.linalg.norm(means - points[subset].mean(0), axis=1) + 1e-12
    nearest = distances.argsort()[:2]
    return float(np.average(utilities[nearest], weights=1 / distances[nearest]))


def collect_samples(
    points: np.ndarray,
    groups: np.ndarray,
    validation: np.ndarray,
    utility: Utility,
    rng: np.random.Generator,
    *,
    num_trainings: int,
) -> UtilitySamples:
    """Measure `num_trainings` subsets, and add three times as many blends of two measured ones of the same size."""
    each = max(num_trainings // len(SIZES), 2)
    members = []
    utilities = []
    for share in SIZES:
        size = max(round(share * len(points)), 1)
        measured = np.stack([draw_subset(groups, size, rng) for _ in range(each)])
        scores = np.array([utility(subset) for subset in measured])
        members += list(measured)
        utilities += list(scores)
        for _ in range(3 * each):
            # An even blend is more balanced than either parent and beats both, which no interpolation can say.
            first, second = measured[rng.choice(each, 2, replace=False)]
            chances = (lean := rng.uniform(0.85, 1)) * first + (1 - lean) * second
            members.append(_mask(rng.choice(len(points), size, replace=False, p=chances / chances.sum()), len(points)))
            utilities.append(interpolate(points, members[-1], measured, scores))
    masks = np.stack(members)
    places = np.arange(len(members))
    distances = transport_distances(points, masks, validation, rng)
    return UtilitySamples(
        points, masks, places // (4 * each), np.array(utilities), places % (4 * each) < each, distances
    )


def _mask(index: np.ndarray, length: int) -> np.ndarray:
    mask = np.zeros(length, bool)
    mask[index] = True
    return mask
