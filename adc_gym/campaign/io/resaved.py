"""Recognising cells and rows after a spreadsheet has saved them again, with TRUE for True and 15 digits at most."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from adc_gym.data.cells import to_text

_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
_RELATIVE_ERROR = 1.1e-14  # Of a number that was cut to 15 digits.
_ABSOLUTE_ERROR = 2e-15  # Inputs are stored with 15 decimals.
_EXACT_BELOW = 1e15  # Whole numbers that lose nothing.


class _Cells(NamedTuple):
    """Each cell is either text, with 0 as its number, or a number, with "0" as its text."""

    text: pd.Series
    numbers: np.ndarray

    @classmethod
    def of(cls, column: pd.Series) -> "_Cells":
        if pd.api.types.is_float_dtype(column):
            return cls(pd.Series(np.where(column.isna(), "", "0")), column.fillna(0).to_numpy(float))
        text = to_text(column).fillna("").str.replace(r"\s+", " ", regex=True).reset_index(drop=True)
        lower = text.str.lower()
        text = text.mask(lower.isin(["true", "false"]), lower)
        is_number = text.str.fullmatch(_NUMBER)
        digits = text.where(is_number, "0").str.replace(",", ".").str.removeprefix("+")
        return cls(text.mask(is_number, "0"), digits.astype("float64[pyarrow]").to_numpy(float))


def same_cells(column: pd.Series, other: pd.Series) -> np.ndarray:
    """Whether the two columns say the same in each row."""
    left = _Cells.of(column)
    right = _Cells.of(other)
    return (left.text == right.text).to_numpy(bool) & _same_numbers(left.numbers, right.numbers)


def same_rows(rows: pd.DataFrame, others: Iterable[pd.DataFrame]) -> dict[int, int]:
    """Pair rows with others that say the same, each at most once. Both go by their index, and have the same columns."""
    keys, numbers = _keys_and_numbers(rows)
    waiting = defaultdict(list)
    for position, key in enumerate(keys):
        waiting[key].append(position)
    pairs = {}
    for chunk in others:
        for label, key, own in zip(chunk.index, *_keys_and_numbers(chunk), strict=True):
            candidates = waiting.get(key, [])
            for position in candidates:
                if _same_numbers(numbers[position], own).all():
                    pairs[rows.index[position]] = label
                    candidates.remove(position)
                    break
    return pairs


def may_be_among(column: pd.Series, others: pd.Series) -> np.ndarray:
    """Whether each cell is enough like one of the others for `same_rows` to pair their rows."""
    keys, _ = _keys_and_numbers(column.to_frame())
    other_keys, _ = _keys_and_numbers(others.to_frame())
    return pd.Index(keys).isin(other_keys)


def _keys_and_numbers(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each row's text and the first digits of its numbers, and those numbers in full."""
    columns = [_Cells.of(column) for _, column in rows.items()]
    numbers = np.column_stack([column.numbers for column in columns])
    with np.errstate(over="ignore"):
        rough = (numbers + np.pi).astype(np.float32)  # The shift keeps round numbers from the edges of the rounding.
    parts = [column.text.astype(object) for column in columns] + [pd.DataFrame(rough)]
    keys = pd.util.hash_pandas_object(pd.concat(parts, axis=1, ignore_index=True), index=False)
    return keys.to_numpy(), numbers


def _same_numbers(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    are_exact = (left == np.round(left)) & (right == np.round(right)) & (np.abs(left) < _EXACT_BELOW)
    return np.where(are_exact, left == right, np.isclose(left, right, _RELATIVE_ERROR, _ABSOLUTE_ERROR))
