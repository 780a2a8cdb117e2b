"""Inputs that come as arrays, tensors, sparse matrices or numeric DataFrames, alone or several to an item."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from adc_gym.data.split import as_tensor
from adc_gym.data.tables import listed
from adc_gym.errors import InputError

Key = str | int  # A field's name in a dict, or its place in a tuple.
_LARGEST_VALUE = float(np.finfo(np.float32).max)
_LARGEST_EXACT_INTEGER = 2**24  # In float32.
_VALUES_AT_ONCE = 2**22


class Part(NamedTuple):
    """One of an item's inputs. `is_whole` says that a network takes it as integers, like token ids."""

    key: Key
    shape: Sequence[int]
    is_whole: bool

    @classmethod
    def of(cls, key: Key, batch: Tensor) -> "Part":
        return cls(key, tuple(batch.shape[1:]), not (batch.is_floating_point() or _are_image_bytes(batch)))


@dataclass(frozen=True)
class InputForm:
    """How the inputs were given. It is saved with the model, so that new inputs are read in the same way.

    Attributes:
        parts: The fields that are inputs, if an item has fields. Several are laid end to end in one flat row.
        columns: The names of a DataFrame's columns.
        kept: The columns that are used, if not all are.
    """

    parts: tuple[Part, ...] = ()
    columns: Sequence[str] = ()
    kept: Sequence[int] = ()

    @classmethod
    def of(cls, inputs: Any, count: int) -> "InputForm":
        if isinstance(inputs, pd.DataFrame):
            return cls(columns=tuple(map(str, inputs.columns)))
        if isinstance(inputs, LazyRows):
            return cls(inputs.parts)
        are_arrays = isinstance(inputs, tuple | list) and all(hasattr(each, "shape") for each in inputs)
        if are_arrays and len(inputs) != count:
            inputs = dict(enumerate(inputs))
        if not isinstance(inputs, Mapping):
            return cls()
        return cls(tuple(Part.of(key, as_tensor(_array(each)[np.arange(1)])) for key, each in inputs.items()))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "InputForm":
        return cls(**{**record, "parts": tuple(Part(*part) for part in record.get("parts", ()))})

    def read(self, inputs: Any) -> Any:
        """Something with a length that gives a batch for an array of ids. A plain array is not copied."""
        if isinstance(inputs, LazyRows):
            return inputs
        if len(self.parts) > 1:
            return _SeveralArrays(inputs, self.parts)
        if self.parts and isinstance(inputs, Mapping | tuple):
            inputs = field_of(inputs, self.parts[0].key)
        if self.columns and isinstance(inputs, pd.DataFrame):
            return _array(self._by_name(inputs))
        rows = _array(inputs)
        if isinstance(rows, SparseRows):
            return SparseRows(rows.matrix[:, list(self.kept)]) if self.kept else rows
        if rows.ndim == 1:
            rows = rows[:, None]
        return rows[:, list(self.kept)] if self.kept else rows

    def _by_name(self, frame: pd.DataFrame) -> pd.DataFrame:
        named = frame.rename(columns=str)
        wanted = [self.columns[place] for place in self.kept] or list(self.columns)
        if list(named.columns) == wanted:
            return named
        missing = [name for name in wanted if name not in named]
        if missing:
            raise InputError(f"the DataFrame lacks the columns {listed(missing)}")
        return named[wanted]


class LazyRows(ABC):
    """Rows that are put together only when they are asked for."""

    parts: tuple[Part, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, ids: np.ndarray) -> Any: ...


class SparseRows(LazyRows):
    def __init__(self, matrix: Any) -> None:
        self.matrix = sparse.csr_array(matrix)
        self.shape = self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        return self.matrix[ids].astype(np.float32).toarray()

    def most_used_columns(self, ids: np.ndarray, count: int) -> list[int]:
        uses = np.bincount(self.matrix[ids].indices, minlength=self.shape[1])
        return sorted(np.argsort(-uses, kind="stable")[: min(count, max(np.count_nonzero(uses), 1))].tolist())


class _SeveralArrays(LazyRows):
    def __init__(self, inputs: Any, parts: tuple[Part, ...]) -> None:
        if not isinstance(inputs, Mapping | tuple | list):
            raise InputError(f"give a dict or a tuple with an array for each of {listed([part.key for part in parts])}")
        self.parts = parts
        self._arrays = [_array(field_of(inputs, part.key)) for part in parts]
        lengths = [len(array) for array in self._arrays]
        if len(set(lengths)) > 1:
            raise InputError(f"the input arrays differ in length: {lengths}")

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, ids: np.ndarray) -> Tensor:
        return pack([as_tensor(array[ids]) for array in self._arrays], self.parts)


def num_items(values: Any) -> int:
    """A sparse matrix has no `len`."""
    return values.shape[0] if hasattr(values, "shape") else len(values)


def plain(value: Any) -> Any:
    """A tensor, an array or one of their numbers as Python's own lists and numbers. Anything else stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def field_of(fields: Any, key: Key) -> Any:
    try:
        return fields[key]
    except (LookupError, TypeError) as error:
        raise InputError(f"the data has no field {key!r}") from error


def pack(batches: Sequence[Tensor], parts: Sequence[Part]) -> Tensor:
    """One flat float32 row per item. Images stored as bytes become floats in [0, 1]."""
    columns = []
    for batch, part in zip(batches, parts, strict=True):
        if tuple(batch.shape[1:]) != tuple(part.shape):
            raise InputError(
                f"the input {part.key!r} has the shape {tuple(batch.shape[1:])} where it had {tuple(part.shape)}; "
                "resize or pad all items alike"
            )
        values = batch.cpu().reshape(len(batch), math.prod(part.shape)).float()
        if part.is_whole and (values.abs() >= _LARGEST_EXACT_INTEGER).any():
            raise InputError(f"the input {part.key!r} has integers above {_LARGEST_EXACT_INTEGER:,}; give it as floats")
        columns.append(values / 255 if _are_image_bytes(batch) else values)
    return torch.cat(columns, 1)


def unpack(rows: Tensor, parts: Sequence[Part]) -> list[Tensor]:
    pieces = rows.split([math.prod(part.shape) for part in parts], 1)
    shaped = [piece.reshape(len(rows), *part.shape).contiguous() for piece, part in zip(pieces, parts, strict=True)]
    return [piece.long() if part.is_whole else piece for piece, part in zip(shaped, parts, strict=True)]


def in_native_order(array: np.ndarray) -> np.ndarray:
    """Neither torch nor pandas reads big-endian numbers, such as those of FITS files."""
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def refuse_infinite(rows: Any, ids: np.ndarray | None = None) -> None:
    """Values beyond float32 count too, since that is what models compute in."""
    if not (rows.is_floating_point() if isinstance(rows, Tensor) else rows.dtype.kind == "f"):
        return
    size = max(_VALUES_AT_ONCE // max(math.prod(rows.shape[1:]), 1), 1)
    for start in range(0, len(rows), size):
        chunk = rows[start : start + size]
        values = chunk.float().numpy(force=True) if isinstance(chunk, Tensor) else chunk
        infinite = np.abs(values) > np.float32(_LARGEST_VALUE)
        if infinite.any():
            row = start + int(np.argwhere(infinite)[0, 0])
            raise InputError(f"an input of item {row if ids is None else ids[row]} is infinite")


def _array(inputs: Any) -> Any:
    if sparse.issparse(inputs):
        rows = SparseRows(inputs)
        refuse_infinite(rows.matrix.data, np.arange(len(rows)).repeat(np.diff(rows.matrix.indptr)))
        return rows
    if isinstance(inputs, Tensor) and inputs.layout != torch.strided:
        entries = inputs.detach().cpu().to_sparse_coo().coalesce()
        return _array(sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), inputs.shape))
    array = inputs if isinstance(inputs, Tensor) else in_native_order(_numbers(inputs))
    if not array.ndim:
        raise InputError(f"inputs need the shape (items, features, ...), but this is one {type(inputs).__name__}")
    refuse_infinite(array)
    return array


def _numbers(inputs: Any) -> np.ndarray:
    try:
        array = np.asarray(inputs)
        if array.dtype == object and isinstance(inputs, pd.DataFrame):  # Booleans beside numbers, or nullable types.
            array = inputs.to_numpy(np.float32, na_value=np.nan)
        elif array.dtype == object:
            array = np.array(array.tolist())
    except (ValueError, TypeError) as error:
        raise InputError(f"inputs must be numbers, in one shape for all items ({error})") from error
    if array.dtype.kind not in "biuf":
        raise InputError("inputs must be numbers; for text or mixed columns give a DataFrame")
    return array


def _are_image_bytes(batch: Tensor) -> bool:
    return batch.dtype == torch.uint8 and batch.ndim > 2
