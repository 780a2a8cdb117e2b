"""A model's outputs as the campaign stores them: a .npy file for each item. This module does not import torch."""

import io
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from adc_gym.campaign.store import Store

_PREAMBLE_BYTES = 10  # The format's name and version, and the header's length.


class Outputs(NamedTuple):
    """A row for each item, from a model that had `model_labels` labels. They make one batch of the prediction log.

    Attributes:
        origin: `model`, `halves` or `yours`.
    """

    items: list[int]
    rows: np.ndarray
    model_labels: int
    origin: str

    def keep(self, store: Store) -> None:
        for item, row in zip(self.items, self.rows, strict=True):
            store.set_outputs(item, self.model_labels, self.origin, to_npy(row))


def to_npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(array, order="C"))
    return buffer.getvalue()


def from_npy(content: bytes) -> np.ndarray:
    return np.load(io.BytesIO(content), allow_pickle=False)


def stacked(files: Iterable[bytes]) -> Iterator[np.ndarray]:
    """One array for each run of files with the same header. Parsing every header would take ten times as long."""
    for header, run in groupby(files, key=_header):
        contents = list(run)
        first = from_npy(contents[0])
        values = bytearray().join(content[len(header) :] for content in contents)
        yield np.frombuffer(values, first.dtype).reshape(len(contents), *first.shape)


def _header(content: bytes) -> bytes:
    """It is one line of text."""
    return content[: content.index(b"\n", _PREAMBLE_BYTES) + 1]
