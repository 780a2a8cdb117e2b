"""The sheets of an Excel workbook as CSV text, so that they are read by the same rules."""

import csv
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

from adc_gym.data.parsing import parsing
from adc_gym.errors import InputError

MAX_WORKBOOK_BYTES = 2**29  # Uncompressed.


def sheets_as_csv(path: Path) -> list[str]:
    """The visible sheets in their order. A formula gives the value that was saved with it."""
    import openpyxl  # Slow to import, and only workbooks need it.

    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an Excel workbook, or it has a password; save it again as .xlsx or .csv")
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} is over the limit of 512 MB uncompressed; save it as CSV")
    # openpyxl warns of styles and extensions that it passes over.
    with parsing(path, "an Excel workbook"), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return [_as_csv(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"]


def _as_csv(sheet: Any) -> str:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut rows off.
    rows = [list(row) for row in sheet.iter_rows(values_only=True)]
    for row in rows:
        while row and row[-1] is None:
            row.pop()
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [None] * (width - len(row)) for row in rows)
    return text.getvalue()
