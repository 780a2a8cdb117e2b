"""The items labelled so far: a learner's only way to a label."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.source_index import SourceIndex, is_probe
from adc_gym.core.state import Stateful
from adc_gym.data.ragged import ragged_range
from adc_gym.data.split import Split

Items = tuple[Tensor, Tensor]  # Inputs and labels.


class Collection(Stateful):
    """Labelled items on the device, in rows by order of purchase. Memory follows what is collected.

    Attributes:
        index: The items' positions by source.
        ids: Each row's id in the data set.
        sources: Each row's source.
        trust: By position, the weight that each label deserves in training; None while all count fully.
    """

    STATE: ClassVar[tuple[str, ...]] = ("index", "ids", "sources", "trust", "_rows", "_inputs", "_labels")

    def __init__(self, capacities: np.ndarray, device: torch.device, *, hold_out_probes: bool = False) -> None:
        self.index = SourceIndex(np.atleast_2d(capacities), device, hold_out_probes=hold_out_probes)
        self.device = device
        self.ids: list[int] = []
        self.sources: list[int] = []
        self.trust: Tensor | None = None
        self._rows = torch.zeros(0, dtype=torch.int64, device=device)
        self._inputs = torch.empty(0, device=device)
        self._labels = torch.empty(0, device=device)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def inputs(self) -> Tensor:
        return self._inputs[: len(self)]

    @property
    def labels(self) -> Tensor:
        return self._labels[: len(self)]

    def add(self, source: int, ids: np.ndarray, inputs: Tensor, labels: Tensor) -> None:
        if not len(self):
            self._rows = self._rows.new_zeros(self.index.capacity)
        amount = len(ids)
        self._inputs = self._appended(self._inputs, inputs)
        self._labels = self._appended(self._labels, labels)
        position = self.index.starts[source] + self.index.counts[source]
        self._rows[position : position + amount] = torch.arange(len(self), len(self) + amount, device=self.device)
        self.index.add(np.array([source]), np.array([amount]))
        self.ids += ids.tolist()
        self.sources += [source] * amount

    def add_from(self, pool: Split, items: np.ndarray) -> None:
        """Reveal the labels of these items of the pool, source by source."""
        for source in np.unique(pool.sources[items]).tolist():
            own = items[pool.sources[items] == source]
            self.add(source, pool.ids[own], pool.take_inputs(own), pool.take_labels(own))

    def take(self, positions: Tensor) -> Items:
        rows = self._rows.take(positions)
        return self._inputs.index_select(0, rows), self._labels.index_select(0, rows)

    def of_source(self, source: int, first: int = 0) -> Items:
        """Copies of a source's items in order of arrival, from place `first` on."""
        places = torch.arange(first, int(self.index.counts[source]), device=self.device)
        return self.take(int(self.index.starts[source]) + places)

    def training_items(self) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs, labels and sources of all items but any that are held out."""
        places = ragged_range(self.index.counts)
        sources = np.arange(len(self.index.counts)).repeat(self.index.counts)
        kept = ~is_probe(places) if self.index.hold_out_probes else slice(None)
        positions = self.index.starts[sources] + places
        inputs, labels = self.take(torch.from_numpy(positions[kept]).to(self.device))
        return inputs, labels, torch.from_numpy(sources[kept]).to(self.device)

    def as_bought(self) -> "Collection":
        """A view of the same items in which none is held out or doubted."""
        view = copy.copy(self)
        view.trust = None
        view.index = copy.copy(self.index)
        view.index.hold_out_probes = False
        view.index.trainable = torch.tensor(self.index.counts, device=self.device)
        return view

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_inputs": self.inputs, "_labels": self.labels}  # Without the spare room.

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self.trust is not None:
            self.trust = self.trust.to(self.device)

    def _appended(self, store: Tensor, new: Tensor) -> Tensor:
        used = len(self)
        needed = used + len(new)
        if needed > len(store):
            larger = new.new_empty((2 * needed, *new.shape[1:]), device=self.device)
            if used:
                larger[:used] = store[:used]
            store = larger
        store[used:needed] = new
        return store
