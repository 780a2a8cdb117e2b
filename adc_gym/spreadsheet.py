"""Writing tables that people open in spreadsheets."""

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from adc_gym.errors import InputError

MAX_CELL_CHARACTERS = 32_767  # In a workbook.
_MAX_ROWS = 2**20 - 1
_MAX_COLUMNS = 2**14
_WIDTHS = range(12, 61)  # Of a column, in characters.
_TEXT_FORMAT = "@"
_CHOICES_SHEET = "choices"
# Text that starts like a formula, or like one that has its apostrophe already.
_LIKE_A_FORMULA = r"'*\s*[=+\-@]|'*[\t\r]"
_HARMLESS = r"[+-]?(\d+(\.\d+)?|\.\d+)([eE][+-]?\d+)?|[+\-/]+"
_FORMULA = re.compile(rf"(?!({_HARMLESS})\Z)({_LIKE_A_FORMULA})")
_CONTROL_PICTURES = 0x2400  # Unicode has a symbol for each control character, from here on.
_PRINTABLE = {code: _CONTROL_PICTURES + code for code in range(32) if chr(code) not in "\t\n\r"}
_PRINTABLE |= dict.fromkeys([0xFFFE, 0xFFFF], ord("\N{REPLACEMENT CHARACTER}"))


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def without_apostrophes(table: pd.DataFrame) -> pd.DataFrame:
    """Undo `as_text` on the cells and the names of a table of text."""
    marked = f"^'({_LIKE_A_FORMULA})"
    plain = table.apply(lambda column: column.str.replace(marked, r"\1", regex=True))
    return plain.rename(columns=lambda name: re.sub(marked, r"\1", name))


def printable(text: str) -> str:
    """With a symbol for each character that XML, and so a workbook, cannot hold."""
    return text.translate(_PRINTABLE)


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
    text = column.astype("string[pyarrow]")
    suspect = (text.str.match(r"[^0-9A-Za-z]") & ~text.str.fullmatch(f"({_HARMLESS})")).fillna(False).to_numpy(bool)
    if not suspect.any():
        return column
    escaped = column[suspect].astype(object).map(as_text)
    return column.astype(object).mask(suspect, escaped)


def to_xlsx(table: pd.DataFrame, choices: Mapping[str, Sequence[str]] | None = None) -> bytes:
    """A workbook in which text stays text, also once it is edited. `choices` gives columns a drop-down list."""
    from openpyxl import Workbook  # Slow to import, and only workbooks need it.
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    if len(table) > _MAX_ROWS or table.shape[1] > _MAX_COLUMNS:
        raise InputError(f"a workbook holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns at most; write a .csv")
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    sheet.title = "items"
    sheet.freeze_panes = "B2"
    lists = workbook.create_sheet(_CHOICES_SHEET)  # A list inside the rule itself could not hold commas.
    lists.sheet_state = "hidden"
    for number, (name, column) in enumerate(table.items(), 1):
        letter = get_column_letter(number)
        values = [name, *column.astype(object).where(column.notna(), None)]
        _fill_column(sheet, number, values)
        longest = max(len(str(value)) for value in values)
        sheet.column_dimensions[letter].width = min(max(longest + 2, _WIDTHS[0]), _WIDTHS[-1])
        if choices and name in choices:
            _fill_column(lists, number, choices[name])
            cells = f"{_CHOICES_SHEET}!${letter}$1:${letter}${len(choices[name])}"
            rule = DataValidation(type="list", formula1=cells, allow_blank=True, showErrorMessage=True)
            rule.add(f"{letter}2:{letter}{len(values)}")
            sheet.add_data_validation(rule)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def _fill_column(sheet: Any, column: int, values: Sequence[Any]) -> None:
    for row, value in enumerate(values, 1):
        cell = sheet.cell(row, column)
        if isinstance(value, str):
            cell.value = printable(value)[:MAX_CELL_CHARACTERS] or None
            cell.data_type = "s"  # openpyxl takes =1+1 for a formula and #N/A for an error.
            cell.number_format = _TEXT_FORMAT
        else:
            cell.value = value


def has_additions(workbook_file: Path) -> bool:
    """Whether a workbook has sheets, comments or formulas that `to_xlsx` did not write."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it passes over.
        workbook = load_workbook(workbook_file)
    cells = (cell for row in workbook.worksheets[0].iter_rows() for cell in row)
    return len(set(workbook.sheetnames) - {_CHOICES_SHEET}) > 1 or any(
        cell.comment or cell.data_type == "f" for cell in cells
    )
