"""The text of a CSV or TSV file: where its header is, what separates its cells, and its rows."""

import csv
import io
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from adc_gym.data.quotes import runaway_quote
from adc_gym.data.tables import Table, check_size, listed
from adc_gym.errors import InputError
from adc_gym.spreadsheet import without_apostrophes

_HEADER_WITHIN = 30  # Lines.
_HEADER_CHARACTERS = 2**20  # At most, in those lines.
_CSV_BLOCK_BYTES = 2**24


def read_delimited(path: Path, text: str, expected: Collection[str], lenient: bool = False) -> Table:
    offset, header, separator, _ = _find_header(text, expected)
    check_size(str(path), 0, len(header))
    first_line = text.count("\n", 0, offset) + 1
    body = text[offset:].encode() or b"\n"
    del text
    runaway = None if path.suffix.lower() == ".xlsx" else runaway_quote(body, separator, len(header))
    # Many TSV files have no quoting, so there a text may well start with a quotation mark.
    if runaway is not None and separator != "\t":
        line = first_line + body.count(b"\n", 0, runaway)
        raise InputError(f"{path}, line {line}: a cell opens a quotation mark and does not close it; remove the mark")
    frame = _parse(path, body, header, separator, quoted=runaway is None, pads=lenient)
    if header[0] == "item_id" and path.suffix.lower() == ".csv":  # A campaign wrote it.
        frame = without_apostrophes(frame)
    return Table(frame, str(path), path.parent, semicolons=separator == ";")


def likeliest_sheet(sheets: Sequence[str], expected: Collection[str]) -> str:
    """Of several texts, the first whose header has the most expected names, or failing any, several cells."""
    return max(sheets, key=lambda text: _find_header(text, expected).rank[:2], default="")


def _parse(path: Path, body: bytes, header: list[str], separator: str, *, quoted: bool, pads: bool) -> pd.DataFrame:
    """Blank rows are dropped, and the others keep their numbers. With `pads`, short rows get empty cells."""
    odd: list[pyarrow.csv.InvalidRow] = []
    padded: dict[int, str] = {}

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        if not row.text.strip(f" \t{separator}"):
            return "skip"
        if pads and row.actual_columns < len(header):
            padded[row.number] = row.text + separator * (len(header) - row.actual_columns)
            return "skip"
        return "error"

    names = [str(i) for i in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_CSV_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not odd:
            raise
        raise InputError(
            f"{path}, row {odd[-1].number}: {odd[-1].actual_columns} cells ({odd[-1].text[:60]!r}) under a header "
            f"of {len(header)} ({listed(header)})"
        ) from error
    frame = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    row_numbers = np.arange(1, len(frame) + len(odd) + 1)
    frame.index = np.delete(row_numbers, [row.number - 1 for row in odd])
    if padded:
        short = _parse(path, "\n".join(padded.values()).encode(), names, separator, quoted=quoted, pads=False)
        frame = pd.concat([frame, short.set_axis(np.array(list(padded))[short.index - 1])]).sort_index()
    blank = np.arange(len(frame))
    for name in names:
        blank = blank[(frame[name].iloc[blank].str.strip() == "").to_numpy(bool)]
        if not len(blank):
            break
    if len(blank):
        frame = frame.drop(frame.index[blank])
    return frame.set_axis(header, axis=1)


class _Header(NamedTuple):
    end: int  # Where the rows start.
    names: list[str]
    separator: str
    rank: tuple[int, ...] = ()  # The higher, the likelier it is to be the header.


def _find_header(text: str, expected: Collection[str]) -> _Header:
    """The first line that splits into the most expected names; failing any, into several cells."""
    head = io.StringIO(text[:_HEADER_CHARACTERS])
    wanted = {name.casefold() for name in expected}
    best = _Header(0, [""], ",")
    for line in islice(iter(head.readline, ""), _HEADER_WITHIN):
        end = head.tell()
        for separator in ",;\t|":
            try:
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
            except csv.Error:  # A cell too long for the csv module is no column's name.
                continue
            filled = {cell.casefold() for cell in cells if cell}
            num_expected = len(wanted & filled)
            # Ties go to a line of several cells, then to the earlier line, then to the separator that gives most cells.
            rank = (num_expected, min(len(filled), 2), -end, len(cells))
            if rank > best.rank:
                best = _Header(end, cells or [""], separator, rank)
    return best
