"""The columns that hold labels, sources and splits, for tasks and campaigns alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adc_gym.data.cells import missing_labels, share_of_numbers, to_codes, to_numbers, to_text
from adc_gym.data.label_columns import with_lists_as_text
from adc_gym.data.label_sets import encode_lists, lists_in
from adc_gym.data.label_values import FEW_VALUES, ask_if_unsure, looks_like_classes
from adc_gym.data.table_files import read_table
from adc_gym.data.tables import SPLIT_NAMES, Data, Table, listed
from adc_gym.errors import InputError

MAX_SOURCES = 1000
MAX_CLASSES = 10_000
HELD_OUT = ("validation", "test")
_MOSTLY_NUMBERS = 0.8


@dataclass(frozen=True)
class Roles:
    """The columns that the user named, if any, and with that the names to look for."""

    label_column: str | None = None
    source_column: str | Sequence[str] | None = None
    split_column: str | None = None
    group_column: str | None = None

    @property
    def label(self) -> str:
        return self.label_column or "label"

    @property
    def split(self) -> str:
        return self.split_column or "split"

    @property
    def named_sources(self) -> list[str]:
        """Empty unless the user named some. Several are crossed."""
        if isinstance(self.source_column, str):
            return [self.source_column]
        return list(self.source_column or [])

    @property
    def sources(self) -> list[str]:
        return self.named_sources or ["source"]

    @property
    def columns(self) -> list[str]:
        return [self.label, self.split, *self.sources, *filter(None, [self.group_column])]

    def read_table(
        self,
        data: Data,
        *,
        others: Sequence[str] = (),
        inputs: Sequence[str] = (),
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> Table:
        """Find the header by these columns, `others` and `inputs`, and give numbered classes their names."""
        table = read_table(data, [*self.columns, *others], inputs=inputs, encoding=encoding, decimal=decimal)
        table = with_lists_as_text(table, self.label)
        if self.label in table.class_names:  # Hugging Face stores classes as numbers, with -1 for "no label".
            names = dict(enumerate(table.class_names[self.label]))
            table.frame[self.label] = table.column(self.label).map(names)
        return table

    def labelled_rows(self, table: Table) -> np.ndarray:
        """Whether each row has a label."""
        return ~missing_labels(table.column(self.label))

    def held_out_rows(self, table: Table) -> np.ndarray:
        """Whether each row is marked as validation or test."""
        if self.split not in table.frame:
            return np.zeros(len(table), bool)
        return split_names(table, self.split).isin(HELD_OUT).to_numpy(bool)


def split_names(table: Table, column: str) -> pd.Series:
    """Each row's `train`, `validation` or `test`, however it was spelt. Missing where it is none of them."""
    return to_text(table.column(column)).str.lower().map(SPLIT_NAMES)


def is_perceptual(kinds: Mapping[str, str]) -> bool:
    """Whether, by the kind of each column, there is an image or a text among the inputs."""
    return any(kind in ("image", "text") for kind in kinds.values())


def check_source_count(count: int) -> None:
    if count > MAX_SOURCES:
        raise InputError(f"{count:,} sources are over the limit of {MAX_SOURCES:,}; group them")


def class_values(names: Sequence[str]) -> tuple[str | int, ...]:
    """Predictions give back whole numbers where the labels were whole numbers."""
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    return tuple(map(int, names)) if whole else tuple(names)


def joined_column(tables: Sequence[Table], name: str) -> pd.Series:
    """One column of the tables, end to end."""
    columns = [table.column(name) for table in tables]
    return columns[0] if len(columns) == 1 else pd.concat([to_text(column) for column in columns])


def targets_of(
    tables: Sequence[Table], label: str, kind: str | None, *, perceptual: bool
) -> tuple[np.ndarray, tuple[str | int, ...] | None]:
    column = joined_column(tables, label)
    if (lists := lists_in(column, kind)) is not None:
        rows, listed_names = encode_lists(lists, kind)
        return rows, class_values(listed_names)
    distinct = column.drop_duplicates()
    share = share_of_numbers(distinct)
    numeric = share == 1 or (share > _MOSTLY_NUMBERS and len(distinct) > FEW_VALUES)
    if kind == "regression" or (kind is None and numeric):
        values = np.concatenate([to_numbers(table, label)[0] for table in tables])
        if kind is None:
            ask_if_unsure(values, f"{tables[0].name}, column {label!r}", perceptual=perceptual)
        if kind or not looks_like_classes(values, perceptual=perceptual):
            return values, None
    codes, names = to_codes(column)
    if len(tables) == 2 and not set(codes[: len(tables[0])]) & set(codes[len(tables[0]) :]):
        raise InputError(f"{tables[0].name} and {tables[1].name} share no class; the labels are {listed(names)}")
    return codes, class_values(names)


def sources_of(tables: Sequence[Table], columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's source, and the names of the combinations that occur."""
    codes = np.zeros(sum(map(len, tables)), np.int64)
    names = [""]
    for column in columns:
        own, values = to_codes(joined_column(tables, column))
        values.append("(blank)")
        pairs, codes = np.unique(codes * len(values) + own % len(values), return_inverse=True)
        if len(pairs) > MAX_SOURCES:
            raise InputError(f"column {column!r} makes {len(pairs):,} sources; the limit is {MAX_SOURCES:,}")
        names = [f"{names[pair // len(values)]} / {values[pair % len(values)]}" for pair in pairs]
    return codes, [name.removeprefix(" / ") for name in names]
