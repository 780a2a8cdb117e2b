"""CSV, TSV, Parquet and JSON Lines files as DataFrames. Cells of text files stay text here."""

import csv
import io
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from adc_gym.errors import InputError

Data: TypeAlias = str | Path | pd.DataFrame
MAX_TEXT_BYTES = 2 * 2**30
MAX_PARQUET_BYTES = 8 * 2**30  # Uncompressed.
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
_HEADER_WITHIN = 30  # Lines.
_HEADER_CHARACTERS = 2**20  # At most, in those lines.
_CSV_BLOCK_BYTES = 2**24
_JSON_CHUNK_ROWS = 50_000
_DELIMITED = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Table:
    """Rows, with what is needed to read their cells and to point at one.

    Attributes:
        name: The file, for messages.
        folder: What relative image paths start from.
        decimal: The decimal mark, if the user named it.
        semicolons: Whether the file is of the kind in which 1.234 may be a thousand.
        class_names: Names for the integers of a column, as Hugging Face stores them.
    """

    frame: pd.DataFrame
    name: str = "the DataFrame"
    folder: Path = Path()
    decimal: str | None = None
    semicolons: bool = False
    class_names: dict[str, list[str]] = field(default_factory=dict)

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


def read_table(
    data: Data, expected: Collection[str] = (), *, encoding: str | None = None, decimal: str | None = None
) -> Table:
    """Read a file, or wrap a DataFrame. A file's rows are numbered from 1, below the header.

    Args:
        expected: Column names, matched in any case. The header is the line that holds most of them, so
            titles above it are skipped.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    if isinstance(data, pd.DataFrame):
        table = Table(data)
    else:
        table = _read_file(Path(data).expanduser(), expected, encoding or "utf-8-sig")
    names = pd.Index([str(name).strip() or f"Unnamed: {i}" for i, name in enumerate(table.frame.columns)])
    spellings = {name.casefold(): name for name in expected if name not in names}
    names = pd.Index([name if name in expected else spellings.get(name.casefold(), name) for name in names])
    if names.has_duplicates:
        raise InputError(f"{table.name} has two columns named {names[names.duplicated()][0]!r}")
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows")
    _check_size(table.name, *table.frame.shape)
    return replace(table, frame=table.frame.set_axis(names, axis=1), decimal=decimal)


def _read_file(path: Path, expected: Collection[str], encoding: str) -> Table:
    if not path.is_file():
        raise InputError(f"there is no file or folder {path}")
    suffix = path.suffix.lower()
    if suffix not in (*_DELIMITED, ".jsonl", ".ndjson", ".parquet"):
        raise InputError(f"cannot read {path}: give a .csv, .tsv, .parquet or .jsonl file, or an image folder")
    if suffix != ".parquet" and path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of 2 GB for text files; sample it, or use Parquet")
    try:
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix in _DELIMITED:
            return _read_delimited(path, expected, encoding)
        with path.open(encoding=encoding) as lines:
            return Table(pd.concat(_json_chunks(path, lines)), str(path), path.parent)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}); "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    except (pa.ArrowException, csv.Error, LookupError, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _read_delimited(path: Path, expected: Collection[str], encoding: str) -> Table:
    text = path.read_text(encoding)
    offset, header, separator = _find_header(text, expected)
    body = text[offset:].encode() or b"\n"
    del text
    frame = _parse(path, body, header, separator, quoted=True)
    # Many TSV files have no quoting, so a text that starts with a quotation mark swallows the rows after it.
    if separator == "\t" and b'"' in body and _has_swallowed_rows(frame):
        frame = _parse(path, body, header, separator, quoted=False)
    return Table(frame, str(path), path.parent, semicolons=separator == ";")


def _has_swallowed_rows(frame: pd.DataFrame) -> bool:
    """Whether a cell holds both a tab and a line break."""
    return any(cells.str.contains(r"(?s)\t.*\n|\n.*\t").any() for _, cells in frame.items())


def _parse(path: Path, body: bytes, header: list[str], separator: str, *, quoted: bool) -> pd.DataFrame:
    """Blank rows are dropped, and the others keep their numbers."""
    odd: list[pyarrow.csv.InvalidRow] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "error" if row.text.strip(f" \t{separator}") else "skip"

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
    blank = frame
    for name in names:
        blank = blank[blank[name].str.strip() == ""]
    if len(blank):
        frame = frame.drop(blank.index)
    return frame.set_axis(header, axis=1)


class _Header(NamedTuple):
    end: int  # Where the rows start.
    names: list[str]
    separator: str


def _find_header(text: str, expected: Collection[str]) -> _Header:
    """The first line that splits into the most expected names; failing any, into several cells."""
    head = io.StringIO(text[:_HEADER_CHARACTERS])
    wanted = {name.casefold() for name in expected}
    best = _Header(0, [""], ",")
    best_rank = None
    for line in islice(iter(head.readline, ""), _HEADER_WITHIN):
        end = head.tell()
        for separator in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
            filled = {cell.casefold() for cell in cells if cell}
            num_expected = len(wanted & filled)
            # Ties go to a line of several cells, then to the earlier line, then to the separator that gives most cells.
            rank = (num_expected, min(len(filled), 2), -end, len(cells))
            if best_rank is None or rank > best_rank:
                best = _Header(end, cells or [""], separator)
                best_rank = rank
    return best


def _json_chunks(path: Path, lines: Iterator[str]) -> Iterator[pd.DataFrame]:
    """In chunks, so that only a few rows at a time exist as Python objects."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    yield pd.DataFrame()
    while chunk := list(islice(numbered, _JSON_CHUNK_ROWS)):
        records = []
        for number, line in chunk:
            try:
                records.append({**json.loads(line)})
            except (ValueError, TypeError) as error:
                raise InputError(f"{path}, line {number}: not one JSON object ({error})") from error
        yield pd.DataFrame(records, index=[number for number, _ in chunk])


def _read_parquet(path: Path) -> Table:
    metadata = pyarrow.parquet.read_metadata(path)
    _check_size(str(path), metadata.num_rows, metadata.num_columns)
    num_bytes = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    if num_bytes > MAX_PARQUET_BYTES:
        raise InputError(f"{path} is over the limit of 8 GB uncompressed; sample it, or store images as paths")
    table = pyarrow.parquet.read_table(path)
    schema_metadata = table.schema.metadata or {}
    hugging_face = json.loads(schema_metadata.get(b"huggingface", "{}"))
    features = hugging_face.get("info", {}).get("features", {})
    names = {column: spec["names"] for column, spec in features.items() if isinstance(spec, dict) and "names" in spec}
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    frame.index += 1
    return Table(frame, str(path), path.parent, class_names=names)


def _check_size(name: str, num_rows: int, num_columns: int) -> None:
    if num_rows > MAX_ROWS or num_columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {num_rows:,} rows and {num_columns:,} columns; the limits are {MAX_ROWS:,} and {MAX_COLUMNS:,}"
        )
