"""CSV, TSV, Parquet and JSON Lines files as DataFrames. Cells of text files stay text here."""

import csv
import io
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from adc_gym.errors import InputError

MAX_TEXT_BYTES = 2 * 2**30
MAX_PARQUET_BYTES = 8 * 2**30  # Uncompressed.
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
_HEADER_WITHIN = 30  # Lines.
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


def listed(names: Collection[object], most: int = 40) -> str:
    shown = ", ".join(repr(str(name)[:60]) for name in islice(names, most))
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def read_table(
    data: str | Path | pd.DataFrame,
    expected: Collection[str] = (),
    *,
    encoding: str | None = None,
    decimal: str | None = None,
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
        table.frame.index = pd.RangeIndex(1, len(table) + 1)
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
    skipped = text.count("\n", 0, offset)
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    body = pa.BufferReader(text[offset:].encode() or b"\n")
    del text
    names = [str(i) for i in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}, row {row.number}: {row.actual_columns} cells ({row.text[:60]!r}) under a header of "
            f"{len(header)} on line {skipped} ({listed(header)})"
        ) from error
    frame = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow")).set_axis(header, axis=1)
    return Table(frame, str(path), path.parent, semicolons=separator == ";")


def _find_header(text: str, expected: Collection[str]) -> tuple[int, list[str], str]:
    """Where the rows start, the column names and the separator."""
    head, headers = io.StringIO(text[: 2**20]), []
    for line in islice(iter(head.readline, ""), _HEADER_WITHIN):
        try:
            separator = csv.Sniffer().sniff(line, ",;\t|").delimiter
        except csv.Error:  # A single cell.
            separator = ","
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
        if any(cells):
            headers.append((head.tell(), cells, separator))
    wanted = {name.casefold() for name in expected}
    # The first of the lines with the most expected names; failing any, the first with several cells.
    return max(
        headers or [(0, [""], ",")],
        key=lambda each: (len(wanted & {cell.casefold() for cell in each[1]}), sum(map(bool, each[1])) > 1),
    )


def _json_chunks(path: Path, lines: Iterator[str]) -> Iterator[pd.DataFrame]:
    """In chunks, so that only a few rows at a time exist as Python objects."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    yield pd.DataFrame()
    while chunk := list(islice(numbered, 50_000)):
        records = []
        for number, line in chunk:
            try:
                records.append({**json.loads(line)})
            except (ValueError, TypeError) as error:
                raise InputError(f"{path}, line {number}: not one JSON object ({error})") from error
        yield pd.DataFrame(records)


def _read_parquet(path: Path) -> Table:
    metadata = pyarrow.parquet.read_metadata(path)
    _check_size(str(path), metadata.num_rows, metadata.num_columns)
    if sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)) > MAX_PARQUET_BYTES:
        raise InputError(f"{path} is over the limit of 8 GB uncompressed; sample it, or store images as paths")
    table = pyarrow.parquet.read_table(path)
    hub = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = {column: spec["names"] for column, spec in hub.items() if isinstance(spec, dict) and "names" in spec}
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    return Table(frame, str(path), path.parent, class_names=names)


def _check_size(name: str, num_rows: int, num_columns: int) -> None:
    if num_rows > MAX_ROWS or num_columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {num_rows:,} rows and {num_columns:,} columns; the limits are {MAX_ROWS:,} and {MAX_COLUMNS:,}"
        )
