"""Allocation by fitted learning curves (after Rolf et al., 2021)."""

import numpy as np

from adc_gym.agents import Context, Observation, best

_USUAL_EXPONENT = 0.3
_LEAST_EXPONENT = 0.05
_LEAST_DIFFICULTY = 0.01
_TINY = 1e-9


class LearningCurve:
    """Fits held-out difficulty = a n^-b per source, and buys where the end of the budget looks worst.

    It splits evenly for a `pilot` share of the budget. After that it projects each source to the count
    that an even split of the rest would give it, and takes the highest projection.
    """

    estimator = "held-out"

    def __init__(self, pilot: float = 0.25) -> None:
        self.pilot = pilot

    def reset(self, context: Context) -> None:
        self._prices = context.prices
        # Per source, weighted sums of 1, x, y, xx and xy for x = ln(count) and y = ln(difficulty).
        self._sums = np.zeros((5, context.num_sources))
        self._counts = np.zeros(context.num_sources)

    def exponents(self) -> np.ndarray:
        """Each source's b by least squares, drawn towards a usual value while the counts span little."""
        weight, x, y, xx, xy = self._sums
        weight = np.maximum(weight, _TINY)
        covariance = xy - x * y / weight
        variance = xx - x * x / weight
        return np.clip((_USUAL_EXPONENT - covariance) / (1 + variance), _LEAST_EXPONENT, 1)

    def act(self, observation: Observation) -> int:
        counts = observation["counts"]
        loss = observation["loss"]
        spent = observation["spent"]
        x = np.log(np.maximum(counts, 1))
        y = np.log(np.maximum(loss, _LEAST_DIFFICULTY))
        weights = (counts > self._counts) * observation["support"]
        self._sums += weights * np.stack([np.ones_like(x), x, y, x * x, x * y])
        self._counts = counts
        if spent.sum() < self.pilot:
            return best(-spent, observation)
        budget = counts @ self._prices / spent.sum()  # Roughly, if a campaign's prices have changed.
        final = counts + (1 - spent.sum()) * budget / (len(counts) * self._prices)
        return best(loss * (np.maximum(final, 1) / np.maximum(counts, 1)) ** -self.exponents(), observation)


make = LearningCurve
