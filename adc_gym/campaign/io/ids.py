"""Item ids: the same for the same item whenever it is read, and unchanged by a spreadsheet."""

from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from adc_gym.data.cells import MONTH, to_text
from adc_gym.data.tables import Table

# What a spreadsheet takes for a number, a date, a time or a truth value, unless it is a short whole number.
_FRAGILE = rf"(?i:[-+\d.,:/%$ ]+|[\d.]+e[-+]?\d+|true|false|(\d+[-/ ]?)?{MONTH}[-/ ]?\d*|'.*)"
CHECK = "item_check"  # The column of a batch that holds each item's `check_code`.
_WHOLE = r"(0|[1-9]\d{0,10})"


def row_digests(identity: pd.DataFrame) -> np.ndarray:
    """Of what tells one row from another, however its file wrote numbers and spaces."""
    return pd.util.hash_pandas_object(identity.apply(_plain), index=False).to_numpy()


def _plain(column: pd.Series) -> pd.Series:
    if is_float_dtype(column):
        return column.astype(np.float64) + 0.0  # Turns -0.0 into 0.0.
    return to_text(column).fillna("")


def row_ids(table: Table, digests: np.ndarray, column: str | None) -> list[str]:
    """The user's own, or else the row's digest. Equal rows are numbered apart."""
    if not column:
        repeats = pd.Series(digests).groupby(digests).cumcount().tolist()
        return [
            f"x{digest:016x}-{n}" if n else f"x{digest:016x}"
            for digest, n in zip(digests.tolist(), repeats, strict=True)
        ]
    ids = to_text(table.column(column))
    fragile = ids.str.fullmatch(_FRAGILE) & ~ids.str.fullmatch(_WHOLE)
    for rows, problem in [
        (ids.isna(), "is no id"),
        (ids.duplicated(), "is also the id of an earlier row"),
        (fragile, "would not survive a spreadsheet; leave out --id-column, and the column is still shown and exported"),
    ]:
        table.refuse(column, rows.fillna(False).to_numpy(bool), problem)
    return ids.tolist()


def check_code(digest: int) -> str:
    """Tells an item from another campaign's with the same id. The letter keeps spreadsheets from altering it."""
    return f"k{digest % 2**32:08x}"


def holds_digest(id: str, digest: int) -> bool:
    """Such an id needs no check code."""
    return id.startswith(f"x{digest % 2**64:016x}")


def path_ids(root: Path, paths: list[str], known: dict[Path, str]) -> tuple[list[str], str]:
    """Each image's path below the folder that first brought it, and this folder's prefix.

    Args:
        known: The folders read before, with the prefix of their ids.
    """
    root = root.resolve()
    own_prefix = _new_prefix(root, known)
    starts = [(f"{folder.as_posix()}/", prefix) for folder, prefix in [*known.items(), (root, own_prefix)]]
    ids = []
    for path in paths:
        file = f"{root.as_posix()}/{path}"
        for start, prefix in starts:
            if file.startswith(start):
                ids.append((prefix + file.removeprefix(start)).strip())
                break
    return ids, own_prefix


def _new_prefix(root: Path, known: dict[Path, str]) -> str:
    """None for the first folder. A later one gives its name, with a + for each time that this is taken."""
    if not known:
        return ""
    name = root.name
    while f"{name}/" in known.values():
        name += "+"
    return f"{name}/"
