"""Discounted UCB on small batches of training loss, in place of re-scoring everything."""

import math

import numpy as np

from adc_gym.agents import Context, Observation, best


class DiscountedUcb:
    """Keeps discounted sums of the chosen source's observed loss, and adds UCB's radius on their counts.

    Args:
        discount: Applied to all sums and counts at every step.
        bound: C in the radius C sqrt(ln(all counts) / (4 count)).
    """

    estimator = "empirical"
    subset_size = 32

    def __init__(self, discount: float = 0.9, bound: float = 1.0) -> None:
        self.discount = discount
        self.bound = bound

    def reset(self, context: Context) -> None:
        self._totals = np.zeros(context.num_sources)
        self._counts = np.zeros(context.num_sources)
        self._heard = np.ones(context.num_sources, bool)  # The warm-up visits every source.

    def act(self, observation: Observation) -> int:
        items = self._heard * observation["support"]
        self._totals = self.discount * self._totals + items * observation["loss"]
        self._counts = self.discount * self._counts + items
        counts = np.maximum(self._counts, 1e-12)
        radius = self.bound * np.sqrt(math.log(max(counts.sum(), 1)) / (4 * counts))
        source = best(self._totals / counts + radius, observation)
        self._heard = np.arange(len(counts)) == source
        return source


make = DiscountedUcb
