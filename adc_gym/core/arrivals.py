"""The order in which each source's items are sold."""

from collections.abc import Callable

import numpy as np

from adc_gym.core.source_index import is_probe
from adc_gym.core.state import Stateful
from adc_gym.data.split import shuffle_by_source
from adc_gym.data.table_encoder import TableEncoder

_CANDIDATES_PER_PICK = 32
_CANDIDATES_PER_PICK_AHEAD = 16  # Picks that are made together share their candidates.
_LEAST_CANDIDATES = 128
_SEEN_PER_LABEL = 8
_LEAST_SEEN = 1000  # Per source.
_ENCODED_PHOTOGRAPHS_PER_LABEL = 4
_LEAST_ENCODED_PHOTOGRAPHS = 1000  # In all.

Choose = Callable[[np.ndarray, int], np.ndarray]


def shortlist_size(count: int) -> int:
    """How many candidates a picker is offered, to take `count` of them."""
    return max(_CANDIDATES_PER_PICK * count, _LEAST_CANDIDATES)


def window_size(num_labels: int, num_sources: int, encoder: object) -> int:
    """How many of each source's unsold items are looked at. So the cost follows the budget, and not the pool."""
    if getattr(encoder, "backbone", None) and not isinstance(encoder, TableEncoder):
        size = max(_ENCODED_PHOTOGRAPHS_PER_LABEL * num_labels, _LEAST_ENCODED_PHOTOGRAPHS) // num_sources
        return max(size, _LEAST_CANDIDATES)
    return max(_SEEN_PER_LABEL * num_labels // num_sources, _LEAST_SEEN)


class Arrivals(Stateful):
    """A random order per source, as indices into the pool. A picker may move items forward, but never a probe, if there
    are any. So the probes stay a random sample of the source, however many hard items have been picked out of it.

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

    def size(self, source: int) -> int:
        """How many items the source has for sale, with those that are sold."""
        return len(self._orders[source])

    def next(self, source: int, num_sold: int, amount: int) -> np.ndarray:
        return self._orders[source][num_sold : num_sold + amount]

    def firsts(self, count: int) -> np.ndarray:
        """That many of each source's items, or all that it has."""
        return np.concatenate([order[:count] for order in self._orders])

    def pick(
        self,
        source: int,
        places: np.ndarray,
        choose: Choose,
        rng: np.random.Generator,
        *,
        window: int,
        probes: bool,
        num_ahead: int,
    ) -> None:
        """Fill the next `places` with `choose(candidates, count)` from a sample of the source's first `window` items.

        The window moves on only when half of it is sold. The last `num_ahead` places are for later purchases.
        """
        order = self._orders[source]
        end = max(window, places[0] + max(window // 2, 2 * len(places)))
        open_places = np.arange(places[0], min(end, len(order)))
        if probes:
            places = places[~is_probe(places)]
            open_places = open_places[~is_probe(open_places)]
        num_wanted = max(shortlist_size(len(places) - num_ahead), _CANDIDATES_PER_PICK_AHEAD * len(places))
        num_offered = min(num_wanted, len(open_places))
        offered = open_places[rng.choice(len(open_places), num_offered, replace=False)]
        picked = offered[choose(order[offered], len(places))]
        picked_items = order[picked]
        vacated = np.setdiff1d(picked, places)
        displaced = np.setdiff1d(places, picked)
        order[vacated] = order[displaced]
        order[places] = picked_items
