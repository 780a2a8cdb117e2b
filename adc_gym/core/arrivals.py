"""The order in which each source's items are sold."""

from collections.abc import Callable

import numpy as np

from adc_gym.core.source_index import count_probes, is_probe, skip_probes
from adc_gym.core.state import Stateful
from adc_gym.data.split import shuffle_by_source

_CANDIDATES_PER_PICK = 32
_LEAST_CANDIDATES = 128

Choose = Callable[[np.ndarray, int], np.ndarray]


def shortlist_size(count: int) -> int:
    """How many candidates a picker is offered, to take `count` of them."""
    return max(_CANDIDATES_PER_PICK * count, _LEAST_CANDIDATES)


class Arrivals(Stateful):
    """A random order per source, as indices into the pool. A picker may move items forward, but never a probe.

    So the probes stay a random sample of the source, however many hard items have been picked out of it.

    Attributes:
        reserved: The items that are not for sale: the last `num_reserved` of each source.
    """

    STATE = ("_orders",)

    def __init__(
        self, sources: np.ndarray, sizes: np.ndarray, num_reserved: np.ndarray, rng: np.random.Generator
    ) -> None:
        orders = np.split(shuffle_by_source(sources, rng), sizes.cumsum()[:-1])
        ends = sizes - num_reserved
        self._orders = [order[:end] for order, end in zip(orders, ends, strict=True)]
        self.reserved = np.concatenate([order[end:] for order, end in zip(orders, ends, strict=True)])

    def next(self, source: int, num_sold: int, amount: int) -> np.ndarray:
        return self._orders[source][num_sold : num_sold + amount]

    def pick(self, source: int, num_sold: int, amount: int, choose: Choose, rng: np.random.Generator) -> None:
        """Fill the next places that are not probes with `choose(candidates, count)` from a sample of the source."""
        order = self._orders[source]
        places = np.arange(num_sold, num_sold + amount)
        places = places[~is_probe(places)]
        first = num_sold - count_probes(num_sold)
        num_open = len(order) - count_probes(len(order)) - first
        num_offered = min(shortlist_size(len(places)), num_open)
        offered = skip_probes(first + rng.choice(num_open, num_offered, replace=False))
        picked = offered[choose(order[offered], len(places))]
        picked_items = order[picked]
        vacated = np.setdiff1d(picked, places)
        displaced = np.setdiff1d(places, picked)
        order[vacated] = order[displaced]
        order[places] = picked_items
