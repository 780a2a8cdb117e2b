"""Where each source's labelled items lie.

A shelf holds one source of one episode: source k of episode n is shelf n * K + k. Items fill a
shelf in order of arrival, and an item's position is its shelf's start plus its place on the shelf.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from adc_gym.data.ragged import ragged_range

# Every fourth place holds a probe: an item that always arrives at random, never through a picker,
# and that the held-out estimator keeps out of training. Place 0 is left for training.
PROBE_EVERY = 4
Whole = TypeVar("Whole", int, np.ndarray, Tensor)


def is_probe(places: np.ndarray) -> np.ndarray:
    return places % PROBE_EVERY == 1


def count_probes(counts: Whole) -> Whole:
    return (counts + PROBE_EVERY - 2) // PROBE_EVERY


def skip_probes(numbers: Whole) -> Whole:
    """The place of the item with this number among those that are not probes."""
    return numbers + (numbers + PROBE_EVERY - 2) // (PROBE_EVERY - 1)


class Shelves:
    """Counts and positions for shelves of the given capacities, shape (N, K)."""

    def __init__(self, capacities: np.ndarray, device: torch.device, *, hold_out_probes: bool) -> None:
        self.shape = capacities.shape
        self.capacity = int(capacities.sum())
        self.device = device
        self.starts = capacities.cumsum() - capacities.ravel()
        self.counts = np.zeros(capacities.size, np.int64)
        self.hold_out_probes = hold_out_probes
        self._starts = torch.as_tensor(self.starts, device=device)
        self.trainable = torch.zeros(capacities.size, dtype=torch.int64, device=device)

    def add(self, shelves: np.ndarray, amounts: np.ndarray) -> None:
        """Make room for more items on distinct shelves."""
        self.counts[shelves] += amounts
        trainable = self.counts - count_probes(self.counts) if self.hold_out_probes else self.counts
        self.trainable = torch.from_numpy(trainable).to(self.device)

    def newest(self, shelves: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shelf and the place of each of the last `amounts` items on `shelves`."""
        places = (self.counts[shelves] - amounts).repeat(amounts) + ragged_range(amounts)
        return shelves.repeat(amounts), places

    def draw(self, shelves: Tensor, generator: torch.Generator) -> Tensor:
        """The position of a uniformly random training item on each given shelf, which must have one."""
        places = torch.randint(1 << 62, shelves.shape, generator=generator, device=self.device)
        places %= self.trainable.take(shelves)
        if self.hold_out_probes:
            places = skip_probes(places)
        return places.add_(self._starts.take(shelves))
