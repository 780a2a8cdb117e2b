"""CSV, TSV, Excel, Parquet and JSON Lines files as DataFrames. Cells of text files stay text here."""

import csv
import io
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from adc_gym.data.quotes import runaway_quote
from adc_gym.data.workbooks import sheets_as_csv
from adc_gym.errors import InputError
from adc_gym.spreadsheet import without_apostrophes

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


def read_table(
    data: Data,
    expected: Collection[str] = (),
    *,
    inputs: Collection[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    lenient: bool = False,
) -> Table:
    """Read a file or a folder of Parquet files, or wrap a DataFrame. Rows are numbered from 1, below the header.

    Args:
        expected: Column names, matched in any case. The header is the line that holds most of them, so
            titles above it are skipped. Two columns that differ may not share one of these names.
        inputs: More such names, which may repeat.
        lenient: For a CSV of which few cells are needed: a row may end early, and what cannot be decoded is U+FFFD.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    wanted = dict.fromkeys([*expected, *inputs])
    if isinstance(data, pd.DataFrame):
        table = Table(data)
    else:
        table = _read_file(Path(data).expanduser(), wanted, encoding or "utf-8-sig", lenient)
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows")
    _check_size(table.name, *table.frame.shape)
    names = [str(name).strip() or f"Unnamed: {i}" for i, name in enumerate(table.frame.columns)]
    spellings = {name.casefold(): name for name in wanted.keys() - set(names)}
    names = [name if name in wanted else spellings.get(name.casefold(), name) for name in names]
    return _with_names(replace(table, decimal=decimal), names, expected)


def _with_names(table: Table, names: Sequence[str], expected: Collection[str]) -> Table:
    """A name that repeats gets a number, as in pandas."""
    taken = set(names)
    repeats: dict[str, int] = {}
    distinct = []
    namesakes = {}
    for name in names:
        own = name
        if name in repeats:
            while own in taken:
                repeats[name] += 1
                own = f"{name}.{repeats[name]}"
            taken.add(own)
            namesakes[own] = name
        repeats.setdefault(name, 0)
        distinct.append(own)
    frame = table.frame.set_axis(distinct, axis=1)
    copies = [own for own, name in namesakes.items() if name in expected]
    for own in copies:
        if not frame[own].equals(frame[namesakes[own]]):
            raise InputError(f"{table.name} has two columns named {namesakes[own]!r}, which differ; rename one")
        del namesakes[own]
    return replace(table, frame=frame.drop(columns=copies) if copies else frame, namesakes=namesakes)


def parquet_shards(root: Path) -> list[Path]:
    """The Parquet files in a folder and below it. Spark's and other hidden files are passed over."""
    shards = []
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        shards += [Path(folder, name) for name in files if name.lower().endswith(".parquet") and name[0] not in "._"]
    return sorted(shards)


def _read_file(path: Path, expected: Collection[str], encoding: str, lenient: bool) -> Table:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    suffix = ".parquet" if path.is_dir() else path.suffix.lower()
    if suffix not in (*_DELIMITED, ".jsonl", ".ndjson", ".parquet", ".xlsx"):
        raise InputError(f"cannot read {path}: give a .csv, .tsv, .xlsx, .parquet or .jsonl file, or an image folder")
    if suffix != ".parquet" and path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of 2 GB for text files; sample it, or use Parquet")
    try:
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix == ".xlsx":
            sheet = max(sheets_as_csv(path), key=lambda text: _find_header(text, expected).rank[:2], default="")
            return _read_delimited(path, sheet, expected)
        if suffix in _DELIMITED:
            return _read_delimited(
                path, path.read_text(encoding, "replace" if lenient else "strict"), expected, lenient
            )
        with path.open(encoding=encoding) as lines:
            return Table(pd.concat(_json_chunks(path, lines)), str(path), path.parent)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}); "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    except (pa.ArrowException, LookupError, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _read_delimited(path: Path, text: str, expected: Collection[str], lenient: bool = False) -> Table:
    offset, header, separator, _ = _find_header(text, expected)
    _check_size(str(path), 0, len(header))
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
    """One file, or all the files in a folder, end to end."""
    shards = parquet_shards(path) if path.is_dir() else [path]
    if not shards:
        raise InputError(f"{path} holds no Parquet files")
    footers = [pyarrow.parquet.read_metadata(shard) for shard in shards]
    _check_size(str(path), sum(footer.num_rows for footer in footers), footers[0].num_columns)
    groups = [footer.row_group(group) for footer in footers for group in range(footer.num_row_groups)]
    if sum(group.total_byte_size for group in groups) > MAX_PARQUET_BYTES:
        raise InputError(f"{path} is over the limit of 8 GB uncompressed; sample it, or store images as paths")
    parts = [_read_shard(shard, path) for shard in shards]
    for shard, part in zip(shards, parts, strict=True):
        if odd := sorted(set(part.column_names) ^ set(parts[0].column_names)):
            raise InputError(f"{shard} and {shards[0]} differ in the columns {listed(odd)}; give one table's files")
    table = parts[0] if len(parts) == 1 else pa.concat_tables(parts, promote_options="permissive")
    schema_metadata = parts[0].schema.metadata or {}
    hugging_face = json.loads(schema_metadata.get(b"huggingface", "{}"))
    features = hugging_face.get("info", {}).get("features", {})
    specs = {column: spec.get("feature", spec) for column, spec in features.items() if isinstance(spec, dict)}
    names = {column: spec["names"] for column, spec in specs.items() if "names" in spec}
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    frame.index += 1
    return Table(frame, str(path), path if path.is_dir() else path.parent, class_names=names)


def _read_shard(shard: Path, root: Path) -> pa.Table:
    """With the columns that its path holds: `region=north/` as Spark writes it, or a split as in `test-0.parquet`."""
    with pyarrow.parquet.ParquetFile(shard) as file:
        table = file.read()
    place = shard.relative_to(root)
    values = {name: unquote(value) for name, _, value in (part.partition("=") for part in place.parent.parts) if value}
    splits = [SPLIT_NAMES[word] for word in re.split(r"[\W_]+", str(place).lower()) if word in SPLIT_NAMES]
    if splits:
        values.setdefault("split", splits[-1])
    for name, value in values.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def _check_size(name: str, num_rows: int, num_columns: int) -> None:
    if num_rows > MAX_ROWS:
        raise InputError(f"{name} has {num_rows:,} rows; the limit is {MAX_ROWS:,}")
    if num_columns > MAX_COLUMNS:
        raise InputError(f"{name} has {num_columns:,} columns; the limit is {MAX_COLUMNS:,}")
