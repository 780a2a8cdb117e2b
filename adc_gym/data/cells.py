"""Reading a column's cells as names, numbers or dates."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_float_dtype, is_numeric_dtype
from pandas.tseries.api import guess_datetime_format

from adc_gym.data.spelling import find_values, usual_spellings
from adc_gym.data.tables import Table
from adc_gym.errors import InputError

# Words such as NA and None mean "missing" among numbers only: a region or a class may have that name.
_NO_NUMBER = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "."]
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH = rf"(\d\d?[-/.]\d\d?[-/.]|\d\d?[ -]{MONTH}[ -]|{MONTH} \d\d?, )"
_DATE = rf"(\d{{4}}[-/]\d\d?[-/]\d\d?|{_DAY_AND_MONTH}\d{{4}})($|[T ]\d)"
_FIRST_CELLS = 100
_DECORATION = "[$€£¥%'\u2019 \u00a0\u202f]"
_GROUPED = "[^0-9]*[0-9]{1,3}(['\u2019 \u00a0\u202f][0-9]{3})+([.,][0-9]*)?[^0-9]*"


def _number_pattern(decimal: str, thousands: str) -> str:
    return rf"[-+]?((\d+|[1-9]\d{{0,2}}(\{thousands}\d{{3}})+)(\{decimal}\d*)?|\{decimal}\d+)([eE][-+]?\d+)?"


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def to_text(column: pd.Series) -> pd.Series:
    """Trimmed text, NA where the cell is empty or `?`. A whole number reads the same however it is stored."""
    text = column.astype("string[pyarrow]").str.strip()
    if is_float_dtype(column) or column.dtype == object:
        text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text.isin(["", "?"]))


def to_codes(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's index into the column's names, which are in natural order; -1 where it is missing.

    A value that is spelt in several ways has one name, the most common.
    """
    codes, values = _factorized(column)
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes + 1)[1:].tolist(), strict=True):
        counts[value] += count
    del counts[""]
    usual = usual_spellings(counts)
    names = sorted(set(usual.values()), key=natural_order)
    indices = {name: index for index, name in enumerate(names)}
    return _recoded(codes, [indices[usual[value]] if value else -1 for value in values]), names


def to_known_codes(column: pd.Series, known: Sequence[str]) -> np.ndarray:
    """Each cell's index into `known`, however it is spelt; -1 where it is missing or not there."""
    codes, values = _factorized(column)
    return _recoded(codes, find_values(values, known))


def _factorized(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's index into the distinct cells, and those as text, which is empty where they are missing."""
    codes, distinct = pd.factorize(column)
    text = to_text(pd.Series(distinct))
    if text.dropna().str.fullmatch(r"-?\d+([.,]0{1,2})?").all():  # A spreadsheet may write 1 as 1.0.
        text = text.str.replace(r"[.,]0+$", "", regex=True)
    return codes, text.fillna("").tolist()


def _recoded(codes: np.ndarray, new_codes: list[int]) -> np.ndarray:
    return np.array([*new_codes, -1])[codes]  # `factorize` gives a missing cell the code -1, which picks the last.


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sorts camera 2 before camera 10."""
    return [(int(part) if part.isdecimal() else -1, part) for part in re.split(r"(\d{1,18})", name)]


def _number_text(column: pd.Series) -> pd.Series:
    text = to_text(column)
    text = text.mask(text.str.lower().isin(_NO_NUMBER))
    # Between digits, only a mark that groups thousands may go: 5'11 is not 511.
    is_two_numbers = text.str.contains(rf"\d{_DECORATION}+[.,]?\d") & ~text.str.fullmatch(_GROUPED)
    text = text.where(is_two_numbers.fillna(False), text.str.replace(_DECORATION, "", regex=True))
    return text.str.replace("\N{MINUS SIGN}", "-")


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """float64 with NaN where the cell is missing, or None unless all other cells are numbers as programs write them."""
    if is_numeric_dtype(column):
        return None if is_bool_dtype(column) else column.to_numpy(float, na_value=np.nan)
    try:
        cells = pa.array(column.astype("string[pyarrow]"))
        _cast_to_numbers(cells[:_FIRST_CELLS])  # A column of words fails here, and so at once.
        return _cast_to_numbers(cells)
    except (pa.ArrowException, UnicodeError):
        return None


def _cast_to_numbers(cells: Any) -> np.ndarray:
    text = pc.utf8_trim_whitespace(cells)
    is_missing = pc.or_(pc.equal(text, ""), pc.equal(text, "?"))
    filled = pc.if_else(is_missing, None, text) if pc.any(is_missing).as_py() else text
    return pc.cast(filled, pa.float64()).to_numpy(zero_copy_only=False)


def share_of_numbers(column: pd.Series) -> float:
    """The share of the filled cells that are numbers."""
    if is_numeric_dtype(column) and not is_bool_dtype(column):
        return 1.0
    text = _number_text(column).dropna()
    return float(text.str.fullmatch(f"({_PATTERNS['.']}|{_PATTERNS[',']})").mean()) if len(text) else 0.0


def to_numbers(table: Table, name: str, hint: str | None = None) -> tuple[np.ndarray, str | None]:
    """float64, with NaN where the cell is missing, and the decimal mark if the cells showed one.

    Args:
        hint: The mark that this column had before. It settles numbers that read both ways.
    """
    column = table.column(name)
    if is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        mark = None
    else:
        values, mark = _parse_numbers(table, name, hint)
    if np.isinf(values).any():
        raise InputError(f"{table.place(name, int(np.isinf(values).argmax()))}: the value is infinite")
    return values, mark


def _parse_numbers(table: Table, name: str, hint: str | None) -> tuple[np.ndarray, str | None]:
    column = table.column(name)
    has_decimal_points = table.decimal == "." or not (table.decimal or table.semicolons)
    plain_values = plain_numbers(column) if has_decimal_points else None
    if plain_values is not None:  # By far the most common, and in no need of patterns.
        return plain_values, None
    text = _number_text(column)
    marks = [table.decimal] if table.decimal else [".", ","]
    fits = {mark: text.str.fullmatch(_PATTERNS[mark]).fillna(True).to_numpy(bool) for mark in marks}
    mark = max(marks, key=lambda each: (fits[each].sum(), each == hint))
    remedy = f"correct it, or if that is an input, pass --columns '{name}=categorical'"
    table.refuse(name, ~fits[mark], f"is not a number like the rest of the column; {remedy}")
    either = len(marks) == 2 and fits["."].all() and fits[","].all()
    unclear = text.str.contains("[.,]" if table.semicolons else ",").fillna(False).to_numpy(bool)
    if either and not hint:
        table.refuse(name, unclear, "may have a decimal mark or a thousands separator; pass --decimal , or --decimal .")
    thousands = "," if mark == "." else "."
    plain = text.str.replace(thousands, "").str.replace(",", ".").str.removeprefix("+")
    values = plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return values, None if either else mark


def share_of_dates(text: pd.Series) -> float:
    return float(text.str.match(_DATE).mean())


def to_days(table: Table, name: str, hint: str | None = None) -> tuple[np.ndarray, str | None]:
    """Dates and times as days since 1970, with NaN where the cell is missing, and their format.

    Args:
        hint: The format that this column had before. It settles dates that read both ways.
    """
    text = to_text(table.column(name))
    read: Any = partial(pd.to_datetime, text, utc=True, errors="coerce")
    readings = {"ISO8601": read(format="ISO8601")}
    if readings["ISO8601"].count() < text.count():
        first = text.dropna().iloc[0]
        starts_with_year = first[:4].isdigit()
        if not starts_with_year:
            with warnings.catch_warnings(action="ignore"):  # pandas warns when only the other order fits.
                forms = {guess_datetime_format(first, dayfirst=order) for order in (False, True)}
            readings |= {form: read(format=form) for form in forms if form}
    form = max(readings, key=lambda each: (readings[each].count(), each == hint))
    dates = readings[form]
    table.refuse(name, (dates.isna() & text.notna()).to_numpy(bool), "is not a date like 2024-01-31")
    if form != hint and any(other.count() == dates.count() and not other.equals(dates) for other in readings.values()):
        raise InputError(
            f"{table.place(name, 0)}: in {text.iloc[0]!r} the day or the month may come first; "
            f"write dates like 2024-01-31, or pass --columns '{name}=ignore'"
        )
    days = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return days.to_numpy(float, na_value=np.nan), form


def missing_labels(column: pd.Series) -> np.ndarray:
    """Empty cells and `?`; among numbers, also NA and the like."""
    codes, distinct = pd.factorize(column)
    cells = pd.Series(distinct)
    text = _number_text(cells) if share_of_numbers(cells) == 1 else to_text(cells)
    return np.append(text.isna().to_numpy(), True)[codes]
