"""A table's rows, with the limits on their number and the means to name a cell in a message."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from adc_gym.errors import InputError

Data: TypeAlias = str | Path | pd.DataFrame
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "pool"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class Table:
    """Rows, with what is needed to read their cells and to point at one.

    Attributes:
        name: The file, for messages.
        folder: What relative image paths start from.
        decimal: The decimal mark, if the user named it.
        semicolons: Whether the file is of the kind in which 1.234 may be a thousand.
        class_names: Names for the integers of a column, as Hugging Face stores them.
        namesakes: For each column that was renamed, as in `size.1`, the name that it shared with an earlier one.
    """

    frame: pd.DataFrame
    name: str = "the DataFrame"
    folder: Path = Path()
    decimal: str | None = None
    semicolons: bool = False
    class_names: dict[str, list[str]] = field(default_factory=dict)
    namesakes: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> pd.Series:
        if name not in self.frame.columns:
            raise InputError(f"{self.name} has no column {name!r}; it has {listed(self.frame.columns)}")
        return self.frame[name]

    def rows(self, keep: np.ndarray) -> "Table":
        return replace(self, frame=self.frame.iloc[keep])

    def place(self, column: str, position: int) -> str:
        return f"{self.name}, row {self.frame.index[position]}, column {column!r}"

    def refuse(self, column: str, bad: np.ndarray, problem: str) -> None:
        """Raise for the first of the `bad` rows, if there is one, naming its place and its cell."""
        if bad.any():
            row = int(bad.argmax())
            raise InputError(f"{self.place(column, row)}: {self.column(column).iloc[row]!r} {problem}")


def listed(names: Collection[object], most: int = 40) -> str:
    shown = ", ".join(repr(str(name)[:60]) for name in islice(names, most))
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def check_size(name: str, num_rows: int, num_columns: int) -> None:
    if num_rows > MAX_ROWS:
        raise InputError(f"{name} has {num_rows:,} rows; the limit is {MAX_ROWS:,}")
    if num_columns > MAX_COLUMNS:
        raise InputError(f"{name} has {num_columns:,} columns; the limit is {MAX_COLUMNS:,}")
