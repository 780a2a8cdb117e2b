"""A set of items with their sources and labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from adc_gym.data.ragged import ragged_range

_LEAST_SAMPLE_PER_SOURCE = 10


class Rows(Protocol):
    """Anything that gives a stacked array or tensor for an array of ids: an array, or a lazy reader."""

    def __getitem__(self, ids: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Split:
    """A view of some of a data set's items. Nothing is copied or read until `take`.

    Attributes:
        inputs: Every input of the data set, by id.
        labels: Every label of the data set, by id.
        ids: The ids that belong to this split, shape (n,).
        sources: The source index of each of `ids`, shape (n,).
    """

    inputs: Rows
    labels: Rows
    ids: np.ndarray
    sources: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def label_shape(self) -> tuple[int, ...]:
        """That of one item's label: empty for a class or a number."""
        return tuple(np.shape(self.labels[self.ids[:1]])[1:])

    def subset(self, index: np.ndarray) -> "Split":
        return Split(self.inputs, self.labels, self.ids[index], self.sources[index])

    def take_inputs(self, index: np.ndarray) -> Tensor:
        return as_tensor(self.inputs[self.ids[index]])

    def first_input(self) -> Tensor:
        """A batch of one item, which shows the shape and the type of all."""
        return self.take_inputs(np.arange(1))

    def take_labels(self, index: np.ndarray) -> Tensor:
        return as_tensor(self.labels[self.ids[index]])

    def sample(self, size: int) -> "Split":
        """About `size` items, evenly from the sources and always the same."""
        num_sources = self.sources.max() + 1
        per_source = max(size // num_sources, _LEAST_SAMPLE_PER_SOURCE)
        return self.subset(self.ranks < per_source)

    def loaded(self, device: torch.device) -> "Split":
        """The same items read once, with their inputs on the device."""
        index = np.arange(len(self))
        return Split(self.take_inputs(index).to(device), self.take_labels(index), index, self.sources)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each item's place, from 0, in a fixed shuffle of its source."""
        return ranks_within(self.sources, np.random.default_rng(0))

    def hold_out(self, share: float, most: float = np.inf, groups: np.ndarray | None = None) -> tuple["Split", "Split"]:
        """Split off a share of every source, always the same items. A source of one item keeps it.

        Args:
            groups: A number per item. Items with the same number stay together, and count as one of them does.
        """
        if groups is not None and np.bincount(groups).max() > 1:
            held = self._held_groups(share, most, groups)
        else:
            sizes = np.bincount(self.sources)
            num_held = np.minimum(np.ceil(share * sizes), sizes - 1).clip(max=most)
            held = self.ranks < num_held[self.sources]
        return self.subset(~held), self.subset(held)

    def _held_groups(self, share: float, most: float, groups: np.ndarray) -> np.ndarray:
        """A random item leads each group. Each source gives groups, in their leaders' order, until it has its share."""
        shuffled = np.random.default_rng(1).permutation(len(self))
        leaders = shuffled[np.unique(groups[shuffled], return_index=True)[1]]
        leaders = leaders[np.lexsort((self.ranks[leaders], self.sources[leaders]))]
        owners = self.sources[leaders]
        sizes = np.bincount(groups)[groups[leaders]]
        totals = np.bincount(owners, sizes)
        before = sizes.cumsum() - sizes - (totals.cumsum() - totals)[owners]
        is_wanted = before < np.ceil(share * totals).clip(max=most)[owners]
        is_last = before + sizes == totals[owners]
        return np.isin(groups, groups[leaders[is_wanted & ~is_last]])


def as_tensor(values: Any) -> Tensor:
    tensor = values.detach() if isinstance(values, Tensor) else torch.as_tensor(values, device="cpu")
    return tensor.float() if tensor.is_floating_point() else tensor


def shuffle_by_source(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Indices sorted by source, in random order within each."""
    shuffled = rng.permutation(len(sources))
    narrow = sources.astype(np.min_scalar_type(sources.max(initial=0)))  # NumPy radix-sorts these
    return shuffled[np.argsort(narrow[shuffled], kind="stable")]


def ranks_within(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    ranks = np.empty(len(sources), np.int64)
    ranks[shuffle_by_source(sources, rng)] = ragged_range(np.bincount(sources))
    return ranks
