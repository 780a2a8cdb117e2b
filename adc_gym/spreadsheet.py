"""Writing tables that people open in spreadsheets."""

import re

import pandas as pd

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?$)\s*[=+\-@]|[\t\r]")


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def to_csv(table: pd.DataFrame, *, mark: bool = False) -> bytes:
    """With `mark`, text beyond ASCII gets the byte-order mark without which Excel misreads it."""
    safe = pd.DataFrame({as_text(name): _safe(column) for name, column in table.items()})
    text = safe.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # The csv module does not quote a lone carriage return.
        text = safe.to_csv(index=False, lineterminator="\r\n")
    return text.encode("utf-8-sig" if mark and not text.isascii() else "utf-8")


def _safe(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    starts_with_symbol = column.astype("string[pyarrow]").str.match(r"[^0-9A-Za-z]")
    suspect = starts_with_symbol.fillna(False).to_numpy(bool)
    escaped = column[suspect].astype(object).map(as_text)
    return column.astype(object).mask(suspect, escaped)
