"""Where each source's labelled items lie.

With N episodes, source k of episode n has the number n * K + k. An item's place counts from 0 within its source, in
order of arrival, and its position is that plus the source's start.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.state import Stateful
from adc_gym.data.ragged import ragged_range

# Every fourth place holds a probe: an item that always arrives at random, never through a picker,
# and that the held-out estimator keeps out of training. Place 0 is left for training.
PROBE_EVERY = 4
FIRST_PROBE = 1
_RANDOM_RANGE = 1 << 62  # So large that the remainder after dividing by a count is uniform.
Whole = TypeVar("Whole", int, np.ndarray, Tensor)


def is_probe(places: np.ndarray) -> np.ndarray:
    return places % PROBE_EVERY == FIRST_PROBE


def count_probes(counts: Whole) -> Whole:
    return (counts + PROBE_EVERY - FIRST_PROBE - 1) // PROBE_EVERY


def skip_probes(numbers: Whole) -> Whole:
    """The place of the item with this number among those that are not probes."""
    return numbers + (numbers + PROBE_EVERY - FIRST_PROBE - 1) // (PROBE_EVERY - 1)


class SourceIndex(Stateful):
    """Counts and positions for sources of the given capacities, shape (N, K).

    Attributes:
        counts: The items that each source has, shape (N * K,).
        trainable: How many of them may be trained on, on the device.
    """

    STATE = ("counts", "trainable")

    def __init__(self, capacities: np.ndarray, device: torch.device, *, hold_out_probes: bool) -> None:
        self.shape = capacities.shape
        self.capacity = int(capacities.sum())
        self.device = device
        self.starts = capacities.cumsum() - capacities.ravel()
        self.counts = np.zeros(capacities.size, np.int64)
        self.hold_out_probes = hold_out_probes
        self._starts = torch.as_tensor(self.starts, device=device)
        self.trainable = torch.zeros(capacities.size, dtype=torch.int64, device=device)

    def add(self, sources: np.ndarray, amounts: np.ndarray) -> None:
        """Count more items for distinct sources."""
        self.counts[sources] += amounts
        trainable = self.counts - count_probes(self.counts) if self.hold_out_probes else self.counts
        self.trainable = torch.from_numpy(trainable).to(self.device)

    def newest(self, sources: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The source and the place of each of the last `amounts` items of `sources`."""
        places = (self.counts[sources] - amounts).repeat(amounts) + ragged_range(amounts)
        return sources.repeat(amounts), places

    def draw(self, sources: Tensor, generator: torch.Generator) -> Tensor:
        """The position of a uniformly random training item of each given source, which must have one."""
        places = torch.randint(_RANDOM_RANGE, sources.shape, generator=generator, device=self.device)
        places %= self.trainable.take(sources)
        if self.hold_out_probes:
            places = skip_probes(places)
        return places.add_(self._starts.take(sources))
