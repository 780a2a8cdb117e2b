"""Putting a pool's items into the campaign. Rows are copied in; image files stay where they are."""

import io
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from adc_gym.campaign import recording
from adc_gym.campaign.accounts import set_prices
from adc_gym.campaign.io import image_folders
from adc_gym.campaign.io.identify import identify, resaved_rows
from adc_gym.campaign.io.read_pool import Pool
from adc_gym.campaign.items import encode_rows
from adc_gym.campaign.labels import SKIP
from adc_gym.campaign.store import Store
from adc_gym.campaign.store.rows import ItemRow, PartRow
from adc_gym.data.cells import natural_order, to_days, to_numbers
from adc_gym.data.images import ImageColumn
from adc_gym.data.roles import check_source_count
from adc_gym.data.spelling import find_values
from adc_gym.data.tables import listed
from adc_gym.errors import InputError
from adc_gym.money import UNIT

_ROWS_AT_ONCE = 50_000
_SECONDS_PER_DAY = 86_400


def insert_items(store: Store, pool: Pool, id_column: str | None, prices: Mapping[Any, float]) -> list[str]:
    """Add the items that are new, and any labels. Returns what to tell the user."""
    had_items = store.num_items
    had_sources = store.num_sources
    ids = _insert_new(store, pool, id_column)
    num_new = store.num_items - had_items
    store.update_source_sizes()
    store.record("added items", f"{num_new} from {pool.table.name}")
    set_prices(store, prices)
    outcomes = _record_labels(store, pool, ids)
    store.mark_unbatched_as_random(after_item=had_items)

    added = f"Added {num_new:,} items"
    if num_new < len(ids):
        added += f", and {len(ids) - num_new:,} were there already"
    notes = [*pool.notes, f"{added}; {recording.summary(outcomes)}"]
    if had_items and store.num_sources > had_sources:
        notes.append(f"New sources: {listed(store.source_names()[had_sources:], 10)}")
    if pool.test:
        notes += insert_tests(store, pool.test, id_column)
    return notes


def insert_tests(store: Store, pool: Pool, id_column: str | None) -> list[str]:
    """Add labelled items to measure on. One that is in the pool too is no longer for sale."""
    has_label = np.array([label not in (None, SKIP) for label in pool.labels])
    notes = [] if has_label.all() else [f"Left out: {(~has_label).sum():,} validation or test items without a label"]
    if not has_label.any():
        return notes
    pool = pool.rows(has_label)
    had_sources = store.num_sources
    ids = _insert_new(store, pool, id_column if id_column in pool.table.frame else None, are_tests=True)
    states: Counter[str] = Counter()
    for id, label in zip(ids, pool.labels, strict=True):
        item = store.item_number(id)
        assert item is not None
        state = store.state_of(item).state
        states[state] += 1
        if state == "unlabelled":
            store.set_test_label(item, json.dumps(label))
    store.update_source_sizes()
    if num_new := states.pop("unlabelled", 0):
        store.record("added test items", f"{num_new} from {pool.table.name}")
        notes.append(f"Kept {num_new:,} test items, which are never trained on, handed out or charged")
    if num_used := states.total() - states["test"]:
        notes.append(f"Left out: {num_used:,} test items that are also among the items labelled or handed out")
    if store.num_sources > had_sources:
        notes.append(f"Sources with test items only: {listed(store.source_names()[had_sources:], 10)}")
    return notes


def _insert_new(store: Store, pool: Pool, id_column: str | None, *, are_tests: bool = False) -> list[str]:
    """Returns the ids of all the pool's items, new or not."""
    part = store.num_parts
    cells, blobs = _cells(pool, store.setup.image_column)
    parsed = _parsed(store, pool)
    ids, digests = identify(store, pool, cells, parsed, id_column, part)
    _insert_part(store, part, pool.table.folder, cells, parsed, blobs)

    if store.num_items and not pool.is_folder:
        resaved = resaved_rows(store, pool, cells, parsed, id_column, ids, digests)
        items = store.items(resaved.values(), images=False)
        for row, id, digest in zip(resaved, items["id"], items["digest"], strict=True):
            ids[row] = id
            digests[row] = digest
    earlier = store.digests_by_id(ids)
    changed = {id for id, digest in zip(ids, digests, strict=True) if earlier.get(id, digest) != digest}
    if are_tests and id_column:  # A test file often counts its rows from 1 again.
        ids = [f"test-{id}" if id in changed else id for id in ids]
        earlier = store.digests_by_id(ids)
    else:
        _refuse_changed(store, pool, sorted(changed))
    new = np.flatnonzero([id not in earlier for id in ids])
    source_numbers = _add_sources(store, set(pool.sources[new]))
    names = pool.sources.tolist()
    # Shuffled, so that an item's number says nothing about it: batches come mixed, and every fourth is a fair sample.
    order = np.random.default_rng(part).permutation(new)
    for rows in np.split(order, range(_ROWS_AT_ONCE, len(order), _ROWS_AT_ONCE)):
        lines = zip(rows.tolist(), encode_rows(cells.iloc[rows]), encode_rows(parsed.iloc[rows]), strict=True)
        store.insert_items(
            ItemRow(ids[row], source_numbers[names[row]], part, digests[row], cell_line, parsed_line, blobs[row])
            for row, cell_line, parsed_line in lines
        )
    return ids


def _insert_part(
    store: Store, number: int, folder: Path, cells: pd.DataFrame, parsed: pd.DataFrame, blobs: list[bytes | None]
) -> None:
    image = store.setup.image_column
    paths = []
    if image is not None:
        paths = [path for path, blob in zip(cells[image], blobs, strict=True) if blob is None]
    places = image_folders.places(store, folder)
    digests = image_folders.digests(folder, paths)
    store.insert_part(PartRow(number, list(cells), list(parsed), places, digests))


def _refuse_changed(store: Store, pool: Pool, changed: list[str]) -> None:
    """`changed` are the ids that the campaign knows with other contents."""
    fix = "give it a new id"
    if pool.is_folder:  # A file may be mended or replaced, unless it is being or has been labelled.
        changed = [id for id in changed if store.is_in_use(id)]
        fix = "restore the file, or set it aside with adc campaign skip"
    if changed:
        raise InputError(f"the id {changed[0]!r} in {pool.table.name} belongs to another item; {fix}")


def _record_labels(store: Store, pool: Pool, ids: list[str]) -> Counter[str]:
    table = pool.table
    answers = []
    for id, label in zip(ids, pool.labels, strict=True):
        if label is not None:
            item = store.item_number(id)
            assert item is not None
            answers.append(recording.Answer(item, label, f"{table.name}, {id}"))
    outcomes = recording.record_answers(store, answers, table.name)
    if outcomes["corrected"]:
        raise InputError(
            f"{table.name} gives other labels to {outcomes['corrected']} items that are there already. Correct labels "
            "with adc campaign add; if these are other items that look the same, name an --id-column"
        )
    return outcomes


def _cells(pool: Pool, image: str | None) -> tuple[pd.DataFrame, list[bytes | None]]:
    """Every plain column as text, and the images that the table holds itself, for which their row stands in."""
    frame = pool.table.frame
    blobs: list[bytes | None] = [None] * len(pool.table)
    for name in pool.setup.columns:
        pool.table.column(name)  # Raises if it is missing.
    plain = [name for name, column in frame.items() if name != image and not _is_nested(column)]
    cells = frame[plain].astype("string[pyarrow]").fillna("")
    if image:
        images = ImageColumn(pool.table, image, pool.setup.encoder.get("levels"))
        images.check_files()
        for row in range(len(images)):
            source = images.source(row)
            if isinstance(source, Image.Image):
                source = io.BytesIO()
                images.read(row).save(source, "PNG")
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
            parsed[name] = pd.to_datetime(to_days(pool.table, name, each["form"])[0] * _SECONDS_PER_DAY, unit="s")
    return pd.DataFrame(parsed, index=range(len(pool.table)))


def _add_sources(store: Store, names: set[str]) -> dict[str, int]:
    """Returns the number of each. Another spelling of a source is that source."""
    ordered = sorted(sorted(names), key=natural_order)
    numbers = dict(zip(ordered, find_values(ordered, store.source_names()), strict=True))
    fresh = [name for name in ordered if numbers[name] < 0]
    check_source_count(store.num_sources + len(fresh))
    for number, name in enumerate(fresh, store.num_sources):
        numbers[name] = number
        store.insert_source(number, name, price=UNIT)
    return numbers
