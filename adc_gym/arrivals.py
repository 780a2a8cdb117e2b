"""The order in which each source's items are sold."""

from collections.abc import Callable

import numpy as np

from adc_gym.data.split import shuffle_by_source
from adc_gym.learning.shelves import count_probes, is_probe, skip_probes


def shortlist_size(count: int) -> int:
    """How many candidates a picker is offered, to take `count` of them."""
    return max(32 * count, 128)


class Arrivals:
    """A random order per source, as indices into the pool. A picker may move items forward, but never a probe.

    So the probes stay a random sample of the source, however many hard items have been picked out of it.

    Args:
        reserved: How many of each source's last items are not for sale.
    """

    def __init__(self, sources: np.ndarray, sizes: np.ndarray, reserved: np.ndarray, rng: np.random.Generator) -> None:
        orders = np.split(shuffle_by_source(sources, rng), sizes.cumsum()[:-1])
        self._orders = [order[:end] for order, end in zip(orders, sizes - reserved, strict=True)]
        self.reserved = np.concatenate([order[end:] for order, end in zip(orders, sizes - reserved, strict=True)])

    def next(self, source: int, sold: int, amount: int) -> np.ndarray:
        return self._orders[source][sold : sold + amount]

    def pick(
        self,
        source: int,
        sold: int,
        amount: int,
        choose: Callable[[np.ndarray, int], np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        """Fill the next places that are not probes with `choose(candidates, count)` from a sample of the source."""
        order, places = self._orders[source], np.arange(sold, sold + amount)
        places = places[~is_probe(places)]
        first, end = (count - count_probes(count) for count in (sold, len(order)))
        size = min(shortlist_size(len(places)), end - first)
        offered = skip_probes(first + rng.choice(end - first, size, replace=False))
        picked = offered[choose(order[offered], len(places))]
        vacated, displaced = np.setdiff1d(picked, places), np.setdiff1d(places, picked)
        order[vacated], order[places] = order[displaced], order[picked]
