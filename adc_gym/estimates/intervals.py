"""90% intervals for a score measured on a sample of items."""

import math

import numpy as np
from torch import Tensor

from adc_gym.tasks.metrics import accuracy
from adc_gym.tasks.objectives import Objective

_Z = 1.6449
_TAILS = (0.05, 0.95)
_NUM_RESAMPLES = 200
_LEAST_RESAMPLED = 5
_MOST_RESAMPLED = 1000


def score_interval(objective: Objective, score: float, outputs: Tensor, labels: Tensor) -> np.ndarray:
    """Its two ends: Wilson's for accuracy, and otherwise a bootstrap's. NaN where the items are too few."""
    count = len(labels)
    if objective.metric.compute is accuracy:
        return wilson_interval(score, count)
    if count < _LEAST_RESAMPLED:
        return np.full(2, np.nan)
    size = min(count, _MOST_RESAMPLED)
    draws = np.random.default_rng(0).integers(count, size=(_NUM_RESAMPLES, size))
    ends = np.quantile([objective.score(outputs[draw], labels[draw]) for draw in draws], _TAILS)
    return score + (ends - score) * math.sqrt(size / count)


def wilson_interval(share: float, count: float) -> np.ndarray:
    centre = share + _Z**2 / (2 * count)
    spread = _Z * math.sqrt((share * (1 - share) + _Z**2 / (4 * count)) / count)
    return np.clip(np.array([centre - spread, centre + spread]) / (1 + _Z**2 / count), 0, 1)
