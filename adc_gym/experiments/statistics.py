"""Intervals over seeds."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


class Interval(NamedTuple):
    """A mean and the half-width of its 95% Student interval, which is NaN for a single value."""

    mean: float
    margin: float

    def __format__(self, style: str) -> str:
        mean = format(self.mean, style)
        return mean if math.isnan(self.margin) else f"{mean} ± {self.margin:{style.lstrip('+')}}"


def interval(values: ArrayLike) -> Interval:
    sample = np.asarray(values, float)
    if len(sample) < 2 or not np.isfinite(sample).all():
        with np.errstate(invalid="ignore"):
            return Interval(float(sample.mean()), math.nan)
    standard_error = sample.std(ddof=1) / math.sqrt(len(sample))
    degrees_of_freedom = len(sample) - 1
    t_quantile = stdtrit(degrees_of_freedom, 0.975)
    return Interval(float(sample.mean()), float(t_quantile * standard_error))
