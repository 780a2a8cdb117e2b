"""The columns that hold labels and sources."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from adc_gym.data.cells import share_of_numbers, to_codes, to_numbers, to_text
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError

MAX_SOURCES = 1000
MAX_CLASSES = 10_000


def check_source_count(count: int) -> None:
    if count > MAX_SOURCES:
        raise InputError(f"{count:,} sources are over the limit of {MAX_SOURCES:,}; group them")


def looks_like_classes(values: np.ndarray, *, perceptual: bool) -> bool:
    """Up to 20 different whole numbers are classes. For images and text, so is any full run from 0 or 1."""
    distinct = np.unique(values)
    if values.ndim > 1 or (distinct != distinct.round()).any():
        return False
    return len(distinct) <= 20 or (perceptual and distinct[0] <= 1 and bool((np.diff(distinct) == 1).all()))


def class_values(names: Sequence[str]) -> tuple[str | int, ...]:
    """Predictions give back whole numbers where the labels were whole numbers."""
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    return tuple(map(int, names)) if whole else tuple(names)


def name_labels(table: Table, label: str) -> None:
    """Hugging Face stores classes as numbers, with -1 for "no label"."""
    if label in table.class_names:
        table.frame[label] = table.column(label).map(dict(enumerate(table.class_names[label])))


def _joined(tables: Sequence[Table], name: str) -> pd.Series:
    columns = [table.column(name) for table in tables]
    return columns[0] if len(columns) == 1 else pd.concat([to_text(column) for column in columns])


def targets_of(
    tables: Sequence[Table], label: str, kind: str | None, *, perceptual: bool
) -> tuple[np.ndarray, tuple[str | int, ...] | None]:
    column = _joined(tables, label)
    distinct = column.drop_duplicates()
    share = share_of_numbers(distinct)
    if kind == "regression" or (kind is None and (share == 1 or (share > 0.8 and len(distinct) > 20))):
        values = np.concatenate([to_numbers(table, label)[0] for table in tables])
        if kind or not looks_like_classes(values, perceptual=perceptual):
            return values.astype(np.float32), None
    codes, names = to_codes(column)
    if len(tables) == 2 and not set(codes[: len(tables[0])]) & set(codes[len(tables[0]) :]):
        raise InputError(f"{tables[0].name} and {tables[1].name} share no class; the labels are {listed(names)}")
    return codes, class_values(names)


def sources_of(tables: Sequence[Table], columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's source, and the names of the combinations that occur."""
    codes, names = np.zeros(sum(map(len, tables)), np.int64), [""]
    for column in columns:
        own, values = to_codes(_joined(tables, column))
        values.append("(blank)")
        pairs, codes = np.unique(codes * len(values) + own % len(values), return_inverse=True)
        if len(pairs) > MAX_SOURCES:
            raise InputError(f"column {column!r} makes {len(pairs):,} sources; the limit is {MAX_SOURCES:,}")
        names = [f"{names[pair // len(values)]} / {values[pair % len(values)]}" for pair in pairs]
    return codes, [name.removeprefix(" / ") for name in names]
