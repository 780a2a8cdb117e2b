"""The source and the group of each image, from its folder, its name or a table."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename, splitext

import pandas as pd

from adc_gym.data.boxes.files import key, split_named
from adc_gym.data.cells import to_text
from adc_gym.data.spelling import usual_spellings
from adc_gym.data.table_files import read_table
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError
from adc_gym.spreadsheet import as_text

ONLY_SOURCE = "all"
EXPORTED_SOURCES = "sources.csv"
_COLUMNS = ("image", "source")


def image_sources(
    paths: Sequence[str], pattern: str | None, table: str | Path | pd.DataFrame | None, root: Path | None = None
) -> list[str]:
    """With both a pattern and a table, the table groups what the pattern finds.

    Args:
        root: The folder that the paths start from. Without a pattern or a table, our exports in it keep their sources.
    """
    if pattern is None and table is None:
        exported = _exported_sources(paths, root) if root else {}
        return [exported.get(key(path)) or _folder(path) for path in paths]
    found = list(paths) if pattern is None else _matches(paths, pattern, "source")
    return found if table is None else _looked_up(found, table, "source")


def image_groups(
    paths: Sequence[str],
    pattern: str | None,
    column: str | None,
    source_pattern: str | None,
    source_table: str | Path | pd.DataFrame | None,
) -> list[str]:
    """What `pattern` finds in each path, or else what `column` holds in the image's row of the source table."""
    if pattern is not None and column is not None:
        raise InputError("give either --group-pattern or --group-column")
    if pattern is not None:
        return _matches(paths, pattern, "group")
    if column is None or source_table is None:
        raise InputError("--group-column names a column of --source-table; without a table, use --group-pattern")
    return _looked_up(image_sources(paths, source_pattern, None) if source_pattern else paths, source_table, column)


def _exported_sources(paths: Sequence[str], root: Path) -> dict[tuple[str, ...], str]:
    """By the key of each path. An export has its table beside `images`, and another file of that name is not read."""
    sources: dict[tuple[str, ...], str] = {}
    for folder in {f"/{path}".rpartition("/images/")[0][1:] for path in paths}:
        file = root / folder / EXPORTED_SOURCES
        if file.is_file() and all(name.encode() in file.read_bytes().lower() for name in _COLUMNS):
            table = read_table(file, _COLUMNS)
            if set(_COLUMNS) <= set(table.frame.columns):
                sources |= {key(folder) + name: source for name, source in _listed(table, "source").items()}
    return sources


def _folder(path: str) -> str:
    folders = [folder for folder in key(path)[:-1] if not split_named(folder) and folder != "default"]
    return "/".join(folders) or ONLY_SOURCE


def _matches(paths: Sequence[str], pattern: str, purpose: str) -> list[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"the {purpose} pattern {pattern!r} is not a regular expression: {error}") from error
    spans_folders = "/" in pattern.replace("[^/", "")
    group = 1 if compiled.groups else 0
    found = []
    for path in paths:
        match = compiled.search(path if spans_folders else basename(path))
        name = match[group] if match else None
        if not name:
            raise InputError(f"the {purpose} pattern {pattern!r} finds nothing in {path}")
        found.append(name)
    return found


def _listed(table: Table, column: str) -> dict[tuple[str, ...], str]:
    """The values of a column, by the key of each listed name."""
    names = to_text(table.column("image")).fillna("")
    cells = to_text(table.column(column)).fillna("")
    values: dict[tuple[str, ...], str] = {}
    for row, (name, cell) in enumerate(zip(names, cells, strict=True)):
        value = cell[1:] if cell and as_text(cell[1:]) == cell else cell  # Without our guard against formulas.
        if not value:
            continue
        earlier = values.setdefault(key(name), value)
        if earlier != value:
            raise InputError(f"{table.place(column, row)}: {name!r} is already in {earlier!r}")
    return values


def _looked_up(names: Sequence[str], data: str | Path | pd.DataFrame, column: str) -> list[str]:
    table = read_table(data, ("image", column))
    values = _listed(table, column)
    found = {name: _value_of(name, values) for name in dict.fromkeys(names)}
    missing = [name for name, value in found.items() if not value]
    if missing:
        raise InputError(f"{table.name} gives no {column} for {listed(missing, 3)}")
    usual = usual_spellings(Counter(found.values()))
    return [usual[found[name]] for name in names]


def _value_of(name: str, values: dict[tuple[str, ...], str]) -> str:
    """By the longest ending of the path that is listed, with its suffix or else without. Empty if none is."""
    for parts in (key(name), key(splitext(name)[0])):
        for start in range(len(parts)):
            if parts[start:] in values:
                return values[parts[start:]]
    return ""
