"""Rows of totals, which spreadsheets put below the data."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from adc_gym.data.cells import plain_numbers, to_text
from adc_gym.data.tables import Table

_FOOTER = re.compile(r"(?i)((grand |overall )?totals?|sum|average|mean|median|gesamt|summe|totale|totaal|合計|合计):?")
_WORD = re.compile(r"[^\W\d]")
_SUBTOTAL = r"(?i)total"
_MOST_FOOTER_ROWS = 4
_LEAST_SUMMED = 10
_ROUNDING = 1e-4


def without_totals(table: Table, label: str, sources: Sequence[str], notes: list[str]) -> Table:
    """A row is one if it is named so at the foot of the table, or if its label is the sum of those above it."""
    totals = np.zeros(len(table), bool)
    for row in range(max(len(table) - _MOST_FOOTER_ROWS, 1), len(table)):
        totals[row] = _is_named_footer(table.frame, row)
    labels = plain_numbers(table.column(label)) if label in table.frame else None
    if labels is not None:
        headings = [name for name in dict.fromkeys([table.frame.columns[0], *sources]) if name in table.frame]
        totals |= _sums(np.nan_to_num(labels, posinf=0, neginf=0), _named_subtotals(table.frame[headings]), totals)
    if not totals.any():
        return table
    rows = ", ".join(map(str, table.frame.index[totals][:5]))
    notes.append(f"Left out as totals: {totals.sum()} of the rows of {table.name} ({rows})")
    return table.rows(~totals)


def _is_named_footer(frame: pd.DataFrame, row: int) -> bool:
    """The word must stand only there, since `average` may be an ordinary value."""
    cells = frame.iloc[[row]].astype(object).iloc[0]
    for name, cell in cells.items():
        if isinstance(cell, str) and _FOOTER.fullmatch(cell.strip()) and (frame[name] == cell).sum() == 1:
            return not _is_ordinary(frame, cells)
    return False


def _is_ordinary(frame: pd.DataFrame, cells: pd.Series) -> bool:
    """Whether the row is filled in and shares a word, such as its source, with many others."""
    if to_text(cells.dropna().map(str)).count() < len(cells):
        return False
    words = {name: cell for name, cell in cells.items() if isinstance(cell, str) and _WORD.match(cell)}
    return any((frame[name] == word).sum() > _MOST_FOOTER_ROWS for name, word in words.items())


def _named_subtotals(headings: pd.DataFrame) -> np.ndarray:
    named = np.zeros(len(headings), bool)
    for _, column in headings.items():
        if column.dtype == object:  # It may hold anything, such as the bytes of images.
            named |= np.array([isinstance(cell, str) and bool(re.search(_SUBTOTAL, cell)) for cell in column])
        elif is_string_dtype(column.dtype) and plain_numbers(column) is None:
            named |= column.astype("string[pyarrow]").str.contains(_SUBTOTAL).fillna(False).to_numpy(bool)
    return named


def _sums(labels: np.ndarray, named: np.ndarray, footers: np.ndarray) -> np.ndarray:
    """The named rows that sum up those since the one before, and the last row if it sums up all."""
    sums = np.zeros(len(labels), bool)
    start = 0
    for row in np.flatnonzero(named).tolist():
        sums[row] = _is_sum(labels[row], labels[start:row])
        start = row + 1
    above = labels[:-1][~(sums | footers)[:-1]]
    sums[-1] |= len(above) >= _LEAST_SUMMED and _is_sum(labels[-1], above)
    return sums


def _is_sum(value: float, parts: np.ndarray) -> bool:
    """It must also stand out from its parts, or a class 1 below a single other 1 would count."""
    return len(parts) > 1 and abs(value) > np.abs(parts).max() and bool(np.isclose(value, parts.sum(), rtol=_ROUNDING))
