"""Putting a pool's items into the campaign. Rows are copied in; image files stay where they are."""

import hashlib
import io
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from adc_gym.budget import UNIT
from adc_gym.campaign import recording
from adc_gym.campaign.configuration import set_prices
from adc_gym.campaign.io import image_folders
from adc_gym.campaign.io.ids import path_ids, row_digests, row_ids
from adc_gym.campaign.io.read_pool import Pool
from adc_gym.campaign.store import Store
from adc_gym.data.cells import natural_order, to_days, to_numbers
from adc_gym.data.images import ImageColumn
from adc_gym.data.roles import check_source_count
from adc_gym.data.tables import listed
from adc_gym.errors import InputError

_ROWS_AT_ONCE = 50_000


def insert_items(store: Store, pool: Pool, id_column: str | None, prices: Mapping[Any, float]) -> list[str]:
    """Add the items that are new, and any labels. Returns what to tell the user."""
    table, image, part = pool.table, store.setup.image_column, store.value("SELECT count(*) FROM parts")
    (cells, blobs), parsed = _cells(pool, image), _parsed(store, pool)
    ids, digests = _identify(store, pool, cells, parsed, id_column, part)
    paths = [] if image is None else [path for path, blob in zip(cells[image], blobs, strict=True) if blob is None]
    description = json.dumps([list(cells), list(parsed)]), image_folders.places(store, table.folder)
    store.execute(
        "INSERT INTO parts VALUES (?, ?, ?, ?)", (part, *description, image_folders.digests(table.folder, paths))
    )

    earlier = dict(store.rows("SELECT id, digest FROM items"))
    changed = [id for id, digest in zip(ids, digests, strict=True) if earlier.get(id, digest) != digest]
    if pool.is_folder:  # A file may be mended or replaced, unless it is being or has been labelled.
        query = "SELECT 1 FROM items JOIN states ON item = number WHERE id = ? "
        query += "AND state IN ('pending', 'labelled') AND NOT unused"
        changed = [id for id in changed if store.value(query, id)]
    if changed:
        fix = "restore the file, or set it aside with adc campaign skip" if pool.is_folder else "give it a new id"
        raise InputError(f"the id {changed[0]!r} in {table.name} belongs to another item; {fix}")
    new = np.flatnonzero([id not in earlier for id in ids])
    numbers_of_sources, fresh = _add_sources(store, set(pool.sources[new]))
    sources = [numbers_of_sources.get(name) for name in pool.sources]
    # Shuffled, so that an item's number says nothing about it: batches come mixed, and every fourth is a fair sample.
    order = np.random.default_rng(part).permutation(new)
    for rows in np.split(order, range(_ROWS_AT_ONCE, len(order), _ROWS_AT_ONCE)):
        texts = zip(rows.tolist(), _lines(cells.iloc[rows]), _lines(parsed.iloc[rows]), strict=True)
        values = [(ids[row], sources[row], part, digests[row], own, numbers, blobs[row]) for row, own, numbers in texts]
        store.execute_many("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)
    store.execute("UPDATE sources SET size = (SELECT count(*) FROM items WHERE source = sources.number)")
    store.record("added items", f"{len(new)} from {table.name}")
    set_prices(store, prices)

    answers = [
        recording.Answer(store.value("SELECT number FROM items WHERE id = ?", id), label, f"{table.name}, {id}")
        for id, label in zip(ids, pool.labels, strict=True)
        if label is not None
    ]
    outcomes = recording.accept(store, answers, table.name)
    if outcomes["corrected"]:
        raise InputError(
            f"{table.name} gives other labels to {outcomes['corrected']} items that are there already. Correct labels "
            "with adc campaign add; if these are other items that look the same, name an --id-column"
        )
    store.execute("UPDATE states SET random = 1 WHERE batch IS NULL AND item > ?", [len(earlier)])
    known = f", and {len(table) - len(new):,} were there already" * (len(new) < len(table))
    more = [f"New sources: {listed(fresh, 10)}"] * bool(fresh and earlier)
    return [*pool.notes, f"Added {len(new):,} items{known}; {recording.summary(outcomes)}", *more]


def _identify(
    store: Store, pool: Pool, cells: pd.DataFrame, parsed: pd.DataFrame, id_column: str | None, part: int
) -> tuple[list[str], list[int]]:
    """Each item's id, and a digest by which another item that claims the id is found out."""
    table, image = pool.table, store.setup.image_column
    rows = cells.reset_index(drop=True).assign(**{str(name): each.array for name, each in parsed.items()})
    if image:
        rows[image] = [_fingerprint(each) for each in map(ImageColumn(table, image).source, range(len(table)))]
    if pool.is_folder:
        prefixes = store.fact("prefixes") or {}
        known = {image_folders.find(store, int(number)): prefix for number, prefix in reversed(prefixes.items())}
        ids, prefixes[part] = path_ids(table.folder, cells[image].tolist(), dict(reversed(known.items())))
        store.set_fact("prefixes", prefixes)
        return ids, row_digests(rows).view(np.int64).tolist()
    # Columns that the first table lacked, such as notes, do not make an item new.
    first = json.loads(store.value("SELECT columns FROM parts ORDER BY number") or "[[]]")[0] or list(cells)
    rows = rows.reindex(columns=sorted({*store.setup.columns, *([] if id_column else first)}), fill_value="")
    digests = row_digests(pd.concat([rows, pd.Series(pool.sources)], axis=1, ignore_index=True))
    return row_ids(table, digests, id_column), digests.view(np.int64).tolist()


def _fingerprint(image: str | io.BytesIO | Image.Image) -> str:
    """Of a file, its size and a few kilobytes from its middle, so that a large folder need not be read."""
    if isinstance(image, str):
        with open(image, "rb") as file:
            file.seek((size := os.fstat(file.fileno()).st_size) // 2)
            content = file.read(4096) + str(size).encode()
    else:
        content = image.tobytes() if isinstance(image, Image.Image) else image.getvalue()
    return hashlib.sha256(content).hexdigest()


def _cells(pool: Pool, image: str | None) -> tuple[pd.DataFrame, list[bytes | None]]:
    """Every plain column as text, and the images that the table holds itself, for which their row stands in."""
    frame, blobs = pool.table.frame, list[bytes | None]([None]) * len(pool.table)
    for name in pool.setup.columns:
        pool.table.column(name)
    plain = [name for name, column in frame.items() if name != image and not _is_nested(column)]
    cells = frame[plain].astype("string[pyarrow]").fillna("")
    if image:
        images = ImageColumn(pool.table, image)
        images.check_files()
        for row in range(len(images)):
            if isinstance(source := images.source(row), Image.Image):
                images.read(row).save(source := io.BytesIO(), "PNG")
            blobs[row] = source.getvalue() if isinstance(source, io.BytesIO) else None
        cells[image] = pd.array([images.name(row) for row in range(len(images))], "string[pyarrow]")
    return cells, blobs


def _is_nested(column: pd.Series) -> bool:
    return any(isinstance(cell, list | dict | bytes | np.ndarray) for cell in column.dropna().iloc[:1])


def _parsed(store: Store, pool: Pool) -> pd.DataFrame:
    """Numbers and dates in a plain form, since only a whole column shows how its file writes them."""
    parsed: dict[str, Any] = {}
    for name, each in store.setup.encoder.get("numbers", {}).items():
        if each["kind"] == "numeric":
            parsed[name] = to_numbers(pool.table, name, each["form"])[0]
        else:
            parsed[name] = pd.to_datetime(to_days(pool.table, name, each["form"])[0] * 86400, unit="s")
    return pd.DataFrame(parsed, index=range(len(pool.table)))


def _lines(frame: pd.DataFrame) -> list[str]:
    """Each row as a JSON object keyed by the number of its column."""
    numbered = frame.set_axis(range(frame.shape[1]), axis=1)
    text = numbered.to_json(orient="records", lines=True, double_precision=15, date_format="iso")
    return text.splitlines() if frame.size else ["{}"] * len(frame)


def _add_sources(store: Store, names: set[str]) -> tuple[dict[str, int], list[str]]:
    """The number of every source, and which of `names` are new."""
    numbers = dict(store.rows("SELECT name, number FROM sources"))
    fresh = sorted(names - numbers.keys())
    check_source_count(len(numbers) + len(fresh))
    for name in sorted(fresh, key=natural_order):
        store.execute("INSERT INTO sources VALUES (?, ?, ?, 0)", (numbers.setdefault(name, len(numbers)), name, UNIT))
    return numbers, fresh
