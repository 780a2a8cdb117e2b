"""How a source's shortfall from a perfect score will fall as the labels grow. This module does not import torch.

The curve is a power law that flattens: after the labels have grown by a factor g, its slope on logarithmic axes is
b g^-f. The present slope b has a prior from the labels per class, and is then fitted to all the sources' histories.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_FLATTENING = 0.3
_SLOPE_AT_ONE_LABEL_PER_CLASS = 1.3
_PRIOR_POWER = 0.25
_PRIOR_SHAPE = 5.0  # Of a gamma distribution.
_SLOPES = np.linspace(0.005, 1.5, 300)
_SOURCE_SPREAD = 0.3  # Of the logarithm of a source's slope, around that of all.
_SHARED_ERROR = 0.05  # In the logarithm of all the sources' estimates at one time.
_INTERVAL_IN_SPREADS = 3.29
_SPREAD_WITHOUT_INTERVAL = 0.7
_LEAST_SPREAD = 0.01
_LEAST_SHARE = 0.1  # Of an interval's upper end. It keeps the logarithm of a perfect score finite.
_NUM_DRAWS = 1000
_TINY = 1e-9


class Shortfall(NamedTuple):
    """That of a model with `labels` from all sources, and its 90% interval."""

    labels: int
    value: float
    low: float | None
    high: float | None

    @property
    def positive(self) -> float:
        return max(self.value, _LEAST_SHARE * (self.high or 0), _TINY)

    @property
    def spread(self) -> float:
        """The standard deviation of its logarithm."""
        if self.low is None or self.high is None:
            return _SPREAD_WITHOUT_INTERVAL
        high = max(self.high, _TINY)
        return max(float(np.log(high / max(self.low, _LEAST_SHARE * high))) / _INTERVAL_IN_SPREADS, _LEAST_SPREAD)


@dataclass(frozen=True)
class Curve:
    """One source's, as draws of its present shortfall and slope."""

    shortfalls: np.ndarray
    slopes: np.ndarray

    def gain(self, growth: float) -> float:
        """The median share of the shortfall that goes when the labels grow by this factor."""
        return float(-np.expm1(-np.median(self.slopes) * _progress(growth)))

    def growth_to(self, allowed: float, quantiles: Sequence[float]) -> np.ndarray:
        """The factor by which the labels must grow until the shortfall is down to `allowed`. It may be infinite."""
        progress = np.log(self.shortfalls / max(allowed, _TINY**2)).clip(min=0) / self.slopes
        left = 1 - _FLATTENING * np.quantile(progress, quantiles)
        return np.where(left > 0, left.clip(min=_TINY) ** (-1 / _FLATTENING), np.inf)


def fit_curves(histories: Sequence[Sequence[Shortfall]], num_classes: int) -> list[Curve | None]:
    """From each source's shortfalls, oldest first. None for a source without any. Regression has no classes."""
    if not any(histories):
        return [None] * len(histories)
    rng = np.random.default_rng(0)
    weights = _slope_weights([history for history in histories if history], num_classes)
    half = _NUM_DRAWS // 2
    slopes = rng.choice(_SLOPES, half, p=weights) * np.exp(_SOURCE_SPREAD * rng.standard_normal(half))
    errors = rng.standard_normal(half)
    # Opposite pairs of errors make the median draw meet a target exactly when the estimate does.
    slopes = np.tile(slopes, 2)
    errors = np.concatenate([errors, -errors])
    return [
        Curve(history[-1].positive * np.exp(history[-1].spread * errors), slopes) if history else None
        for history in histories
    ]


def _progress(growth: np.ndarray | float) -> np.ndarray:
    """The fall in the logarithm of the shortfall, per unit of present slope."""
    return (1 - np.asarray(growth) ** -_FLATTENING) / _FLATTENING


def _slope_weights(histories: Sequence[Sequence[Shortfall]], num_classes: int) -> np.ndarray:
    """The posterior over `_SLOPES`. Its likelihood is a weighted regression with an intercept for each source."""
    now = max(max(history[-1].labels for history in histories), 1)
    expected = _SLOPE_AT_ONE_LABEL_PER_CLASS * max(now / max(num_classes, 1), 1) ** -_PRIOR_POWER
    log_weights = (_PRIOR_SHAPE - 1) * np.log(_SLOPES) - _PRIOR_SHAPE * _SLOPES / expected

    covariance = 0.0
    information = 0.0
    span = 0.0
    for history in histories:
        progress = _progress(np.array([max(point.labels, 1) / now for point in history]))
        precisions = np.array([point.spread**-2 for point in history])
        centred = progress - np.average(progress, weights=precisions)
        covariance += precisions @ (centred * np.log([point.positive for point in history]))
        information += precisions @ centred**2
        span = max(span, centred @ centred)
    if span > _TINY:
        variance = 1 / information + _SHARED_ERROR**2 / span
        log_weights -= (_SLOPES + covariance / information) ** 2 / (2 * variance)
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
