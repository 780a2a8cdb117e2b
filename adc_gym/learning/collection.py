"""The items labelled so far: a learner's only way to a label."""

import copy

import numpy as np
import torch
from torch import Tensor

from adc_gym.learning.shelves import Shelves


class Collection:
    """Labelled items on the device, in rows by order of purchase. Memory follows what is collected.

    Attributes:
        shelves: The items' positions by source.
        ids: Each row's id in the data set.
        sources: Each row's source.
    """

    def __init__(self, capacities: np.ndarray, device: torch.device, *, hold_out_probes: bool = False) -> None:
        self.shelves = Shelves(capacities[None], device, hold_out_probes=hold_out_probes)
        self.device = device
        self.ids: list[int] = []
        self.sources: list[int] = []
        self._rows = torch.zeros(self.shelves.capacity, dtype=torch.int64, device=device)
        self._inputs = self._labels = torch.empty(0, device=device)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def inputs(self) -> Tensor:
        return self._inputs[: len(self)]

    @property
    def labels(self) -> Tensor:
        return self._labels[: len(self)]

    def add(self, source: int, ids: np.ndarray, inputs: Tensor, labels: Tensor) -> None:
        first, amount = len(self), len(ids)
        self._inputs = self._appended(self._inputs, inputs)
        self._labels = self._appended(self._labels, labels)
        position = self.shelves.starts[source] + self.shelves.counts[source]
        self._rows[position : position + amount] = torch.arange(first, first + amount, device=self.device)
        self.shelves.add(np.array([source]), np.array([amount]))
        self.ids += ids.tolist()
        self.sources += [source] * amount

    def with_probes(self) -> "Collection":
        """A view of the same items in which none is held out."""
        view = copy.copy(self)
        view.shelves = copy.copy(self.shelves)
        view.shelves.hold_out_probes = False
        view.shelves.trainable = torch.from_numpy(self.shelves.counts).to(self.device)
        return view

    def take(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._rows.take(positions)
        return self._inputs.index_select(0, rows), self._labels.index_select(0, rows)

    def _appended(self, store: Tensor, new: Tensor) -> Tensor:
        used, needed = len(self), len(self) + len(new)
        if needed > len(store):
            old, store = store, new.new_empty((2 * needed, *new.shape[1:]), device=self.device)
            if used:
                store[:used] = old[:used]
        store[used:needed] = new
        return store
