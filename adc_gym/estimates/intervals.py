"""90% intervals for a score measured on a sample of items."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from adc_gym.core.prediction_log import Predictions
from adc_gym.tasks.metrics import accuracy
from adc_gym.tasks.objectives import Objective

TAILS = (0.05, 0.95)
ENOUGH_ITEMS = 30
_Z = 1.6449
_NUM_RESAMPLES = 200
_LEAST_RESAMPLED = 5
_MOST_RESAMPLED = 1000


class Score(NamedTuple):
    """A source's score, and its 90% interval if there is one.

    Attributes:
        items: The source's labels behind it, or its test items if it was measured on those alone.
        test_items: The test items behind it.
    """

    score: float
    low: float | None
    high: float | None
    items: int
    test_items: int = 0


def measured_score(objective: Objective, outputs: Tensor, labels: Tensor) -> Score | None:
    """On a random sample of a source. None if it is empty, or the metric is undefined on it."""
    score = objective.score(outputs, labels) if len(labels) else math.nan
    if not math.isfinite(score):
        return None
    low, high = score_interval(objective, score, outputs, labels).tolist()
    if not math.isfinite(low + high):
        return Score(score, None, None, len(labels))
    return Score(score, low, high, len(labels))


def score_on_tests(objective: Objective, outputs: Tensor, labels: Tensor) -> Score | None:
    score = measured_score(objective, outputs, labels)
    return score and score._replace(test_items=score.items)


def recent_rows(log: Sequence[Predictions], source: int) -> Predictions | None:
    """A source's random items from the newest batches of the log, as many batches as it takes to have enough."""
    parts: list[Predictions] = []
    for batch in reversed(log):
        rows = np.flatnonzero(batch.random & (batch.sources == source))
        if len(rows):
            parts.insert(0, batch.rows(rows))
        if sum(len(part.items) for part in parts) >= ENOUGH_ITEMS:
            break
    return Predictions.joined(parts) if parts else None


def score_interval(objective: Objective, score: float, outputs: Tensor, labels: Tensor) -> np.ndarray:
    """Its two ends: Wilson's for accuracy, and otherwise a bootstrap's. NaN where the items are too few."""
    count = len(labels)
    if objective.metric.compute is accuracy:
        return wilson_interval(score, count)
    if count < _LEAST_RESAMPLED:
        return np.full(2, np.nan)
    size = min(count, _MOST_RESAMPLED)
    draws = np.random.default_rng(0).integers(count, size=(_NUM_RESAMPLES, size))
    scores = np.array([objective.score(outputs[draw], labels[draw]) for draw in draws])
    defined = scores[np.isfinite(scores)]  # A resample may lack the class that the metric is about.
    ends = np.quantile(defined, TAILS) if len(defined) else np.full(2, np.nan)
    return score + (ends - score) * math.sqrt(size / count)


def wilson_interval(share: float, count: float) -> np.ndarray:
    centre = share + _Z**2 / (2 * count)
    spread = _Z * math.sqrt((share * (1 - share) + _Z**2 / (4 * count)) / count)
    return np.clip(np.array([centre - spread, centre + spread]) / (1 + _Z**2 / count), 0, 1)
