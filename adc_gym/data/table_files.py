"""CSV, TSV, Excel, Parquet and JSON Lines files as tables. Cells of text files stay text here."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from adc_gym.data.delimited import likeliest_sheet, read_delimited
from adc_gym.data.parquet import read_parquet
from adc_gym.data.tables import Data, Table, check_size
from adc_gym.data.workbooks import sheets_as_csv
from adc_gym.errors import InputError

MAX_TEXT_BYTES = 2 * 2**30
_JSON_CHUNK_ROWS = 50_000
_DELIMITED = (".csv", ".tsv", ".txt")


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
    check_size(table.name, *table.frame.shape)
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
            return read_parquet(path)
        if suffix == ".xlsx":
            return read_delimited(path, likeliest_sheet(sheets_as_csv(path), expected), expected)
        if suffix in _DELIMITED:
            return read_delimited(path, path.read_text(encoding, "replace" if lenient else "strict"), expected, lenient)
        with path.open(encoding=encoding) as lines:
            return Table(pd.concat(_json_chunks(path, lines)), str(path), path.parent)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}); "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    except (pa.ArrowException, LookupError, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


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
