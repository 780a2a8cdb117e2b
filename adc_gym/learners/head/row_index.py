"""Recognising rows that have been seen before, by a hash of their bits."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class RowIndex:
    """`keys` are the sorted hashes of some float32 rows, and `rows` says which row each belongs to."""

    keys: Tensor
    rows: Tensor

    @classmethod
    def of(cls, values: Tensor) -> Self:
        return cls(*_hashes(values).sort())

    def find(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The row that equals each of `values`, and whether there is one."""
        keys = _hashes(values)
        places = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return self.rows[places], self.keys[places] == keys


def _hashes(values: Tensor) -> Tensor:
    """64 bits for each row, in wrapping integer arithmetic."""
    bits = values.detach().contiguous().view(torch.int32).numpy()
    return torch.from_numpy(np.einsum("ij,j->i", bits, _multipliers(values.shape[1])))


@cache
def _multipliers(count: int) -> np.ndarray:
    return torch.randint(2**62, (count,), generator=torch.Generator().manual_seed(0)).numpy()
