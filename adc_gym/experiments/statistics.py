"""Intervals over seeds."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from adc_gym.tasks.metrics import Metric

UNBOUNDED = (-math.inf, math.inf)


class Interval(NamedTuple):
    """A mean and the half-width of its 95% Student interval, which is NaN for a single value."""

    mean: float
    margin: float

    def __format__(self, style: str) -> str:
        mean = format(self.mean, style)
        return mean if math.isnan(self.margin) else f"{mean} ± {self.margin:{style.lstrip('+')}}"

    def within(self, bounds: tuple[float, float], style: str) -> str:
        """As formatted, or by its ends if it has to be cut off at the `bounds` of what is possible."""
        low = self.mean - self.margin
        high = self.mean + self.margin
        if low < bounds[0] or high > bounds[1]:
            return f"{self.mean:{style}} [{max(low, bounds[0]):{style}}, {min(high, bounds[1]):{style}}]"
        return format(self, style)


def score_bounds(metric: Metric) -> tuple[float, float]:
    """Our scores are shares, and our errors are never negative. A user's may be anything."""
    if metric.is_own:
        return UNBOUNDED
    return (0.0, 1.0) if metric.higher_is_better else (0.0, math.inf)


def interval(values: ArrayLike) -> Interval:
    sample = np.asarray(values, float)
    if len(sample) < 2 or not np.isfinite(sample).all():
        with np.errstate(invalid="ignore"):
            return Interval(float(sample.mean()), math.nan)
    standard_error = sample.std(ddof=1) / math.sqrt(len(sample))
    degrees_of_freedom = len(sample) - 1
    t_quantile = stdtrit(degrees_of_freedom, 0.975)
    return Interval(float(sample.mean()), float(t_quantile * standard_error))
