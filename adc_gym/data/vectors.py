"""Columns whose cells are lists of numbers, such as embeddings, stored as lists or as text like `[0.1, 0.2]`."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from adc_gym.data.tables import Table
from adc_gym.errors import InputError

LEAST_EMBEDDING = 16  # Shorter lists are taken as so many columns of numbers, each with its own scale.
_CELLS_CHECKED = 20
_PUNCTUATION = r"np\.float\d+|array|tensor|dtype=[\w.]+|[][(),;]"


def is_vector_cell(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.lstrip().startswith(("[", "array([", "tensor([")) and cell.rstrip().endswith(("]", ")"))
    return isinstance(cell, list | tuple | np.ndarray)


def are_embeddings(cells: pd.Series) -> bool:
    """Whether the first cells are equally long lists of numbers with fractions. Whole ones are ids or tags."""
    try:
        vectors = to_vectors(Table(cells.head(_CELLS_CHECKED).to_frame("cells")), "cells")
    except InputError:
        return False
    return bool((np.nan_to_num(vectors) % 1).any())


def to_vectors(table: Table, name: str, width: int | None = None) -> np.ndarray:
    """float32 of shape (rows, width), with NaN where the cell is missing. By default the width is the first list's."""
    try:
        lists = _as_lists(table.column(name))
        values = pc.list_flatten(lists).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise InputError(f"{table.name}, column {name!r}: the cells are not lists of numbers ({error})") from error
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy(zero_copy_only=False)
    filled = lengths > 0
    width = width or int(lengths[filled.argmax()])
    if (odd := filled & (lengths != width)).any():
        row = int(odd.argmax())
        raise InputError(f"{table.place(name, row)}: a list of {lengths[row]} numbers, where others have {width}")
    vectors = np.full((len(table), width), np.nan, np.float32)
    vectors[filled] = values.reshape(filled.sum(), width)
    if (infinite := np.isinf(vectors).any(axis=1)).any():
        raise InputError(f"{table.place(name, int(infinite.argmax()))}: a value is infinite")
    return vectors


def _as_lists(column: pd.Series) -> Any:
    cells = pa.array(column, from_pandas=True)
    if pa.types.is_nested(cells.type):
        return cells
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells.cast(pa.large_string()), _PUNCTUATION, " "))
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))


def fit_vector_scale(vectors: np.ndarray) -> dict[str, list[float]]:
    """Each place's `mean` and `spread`. An embedding has one spread for all places, which keeps its geometry."""
    known = np.ma.masked_invalid(vectors.astype(float))
    variances = known.var(axis=0).filled(0)
    if vectors.shape[1] >= LEAST_EMBEDDING:
        variances[:] = variances.mean()
    spreads = np.sqrt(np.where(variances > 0, variances, 1))
    return {"mean": known.mean(axis=0).filled(0).tolist(), "spread": spreads.tolist()}
