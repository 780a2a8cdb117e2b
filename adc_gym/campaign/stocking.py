"""Putting a pool's items into the campaign. Rows are copied in; image files stay where they are."""

import hashlib
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from adc_gym.budget import UNIT
from adc_gym.campaign import folders, ledger
from adc_gym.campaign.ids import path_ids, row_ids
from adc_gym.campaign.intake import Intake
from adc_gym.campaign.items import fetch
from adc_gym.campaign.setting import set_prices
from adc_gym.campaign.store import Store
from adc_gym.data.cells import natural_order, to_days, to_numbers
from adc_gym.data.images import ImageColumn
from adc_gym.data.roles import MAX_SOURCES
from adc_gym.errors import InputError

_ROWS_AT_ONCE = 50_000


def stock(store: Store, intake: Intake, id_column: str | None, prices: Mapping[Any, float]) -> list[str]:
    """Add the items that are new, and any labels. Returns what to tell the user."""
    table, image = intake.table, store.setup.image_column
    cells, blobs = _cells(intake, image)
    parsed, part = _parsed(store, intake), store.value("SELECT count(*) FROM parts")
    prefixes = store.fact("prefixes") or {}
    if intake.is_folder:
        known = {folders.find(store, int(number)): prefix for number, prefix in reversed(prefixes.items())}
        ids, prefixes[part] = path_ids(table.folder, cells[image].tolist(), dict(reversed(known.items())))
        store.set_fact("prefixes", prefixes)
    else:
        ids = row_ids(table, cells, id_column)
    paths = [] if image is None else [path for path, blob in zip(cells[image], blobs, strict=True) if blob is None]
    description = json.dumps([list(cells), list(parsed)]), folders.places(store, table.folder)
    store.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", (part, *description, folders.digests(table.folder, paths)))

    earlier = dict(store.rows("SELECT id, number FROM items"))
    new = np.flatnonzero([id not in earlier for id in ids])
    sources = _source_numbers(store, intake.sources, new)
    # Shuffled, so that an item's number says nothing about it: batches come mixed, and every fourth is a fair sample.
    order = np.random.default_rng(part).permutation(new)
    for rows in np.split(order, range(_ROWS_AT_ONCE, len(order), _ROWS_AT_ONCE)):
        texts = zip(rows.tolist(), _lines(cells.iloc[rows]), _lines(parsed.iloc[rows]), strict=True)
        values = [(ids[row], sources[row], part, own, numbers, blobs[row]) for row, own, numbers in texts]
        store.execute_many("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
    store.execute("UPDATE sources SET size = (SELECT count(*) FROM items WHERE source = sources.number)")
    added = len(new)
    store.record("added items", f"{added} from {table.name}")
    if added < len(table) and (id_column or intake.is_folder):
        _check_known(
            store, intake, ids, cells.assign(**{str(name): each.array for name, each in parsed.items()}), earlier
        )
    set_prices(store, prices)

    answers = [
        ledger.Answer(
            store.value("SELECT number FROM items WHERE id = ?", ids[row]), label, f"{table.name}, {ids[row]}"
        )
        for row, label in enumerate(intake.labels)
        if label is not None
    ]
    outcomes = ledger.accept(store, answers, table.name)
    store.execute("UPDATE states SET random = 1 WHERE batch IS NULL AND item > ?", [len(earlier)])
    known_before = f"; {len(table) - added:,} were there already" * (added < len(table))
    return [*intake.notes, f"Added {added:,} items and {outcomes['labelled']:,} labels{known_before}"]


def _cells(intake: Intake, image: str | None) -> tuple[pd.DataFrame, list[bytes | None]]:
    """Every plain column as text, and the images that the table holds itself, for which a digest stands in."""
    frame, blobs = intake.table.frame, list[bytes | None]([None]) * len(intake.table)
    for name in intake.setup.columns:
        intake.table.column(name)
    plain = [name for name, column in frame.items() if name != image and not _is_nested(column)]
    cells = frame[plain].astype("string[pyarrow]").fillna("")
    if image:
        images, names = ImageColumn(intake.table, image), []
        images.check_files()
        for row in range(len(images)):
            source = images.source(row)
            if isinstance(source, Image.Image):
                images.read(row).save(source := io.BytesIO(), "PNG")
            if isinstance(source, io.BytesIO):
                blobs[row] = blob = source.getvalue()
                names.append(hashlib.sha256(blob).hexdigest()[:16])
            else:
                names.append(images.name(row))
        cells[image] = pd.array(names, "string[pyarrow]")
    return cells, blobs


def _is_nested(column: pd.Series) -> bool:
    return any(isinstance(cell, list | dict | bytes | np.ndarray) for cell in column.dropna().iloc[:1])


def _parsed(store: Store, intake: Intake) -> pd.DataFrame:
    """Numbers and dates in a plain form, since only a whole column shows how its file writes them."""
    parsed: dict[str, Any] = {}
    for name, each in store.setup.encoder.get("numbers", {}).items():
        if each["kind"] == "numeric":
            parsed[name] = to_numbers(intake.table, name, each["form"])[0]
        else:
            parsed[name] = pd.to_datetime(to_days(intake.table, name, each["form"])[0] * 86400, unit="s")
    return pd.DataFrame(parsed, index=range(len(intake.table)))


def _lines(frame: pd.DataFrame) -> list[str]:
    """Each row as a JSON object keyed by the number of its column."""
    numbered = frame.set_axis(range(frame.shape[1]), axis=1)
    text = numbered.to_json(orient="records", lines=True, double_precision=15, date_format="iso")
    return text.splitlines() if frame.size else ["{}"] * len(frame)


def _source_numbers(store: Store, sources: np.ndarray, new: np.ndarray) -> list[int]:
    numbers = dict(store.rows("SELECT name, number FROM sources"))
    for name in sorted(set(sources[new]) - set(numbers), key=natural_order):
        store.execute("INSERT INTO sources VALUES (?, ?, ?, 0)", (numbers.setdefault(name, len(numbers)), name, UNIT))
    if len(numbers) > MAX_SOURCES:
        raise InputError(f"{len(numbers):,} sources are over the limit of {MAX_SOURCES:,}; group them")
    return [numbers.get(name, -1) for name in sources]


def _check_known(store: Store, intake: Intake, ids: list[str], cells: pd.DataFrame, earlier: dict[str, int]) -> None:
    """An id that is already taken must stand for the same item, or labels would go to the wrong one."""
    rows = [row for row, id in enumerate(ids) if id in earlier]
    old = fetch(store, [earlier[ids[row]] for row in rows])
    if intake.is_folder:
        cells = cells.map(lambda path: str(intake.table.folder.resolve() / path))
    for name, kind in store.setup.columns.items():
        was, now = (
            (old.shown if kind == "image" and not intake.is_folder else old.table.frame)[name],
            cells[name].iloc[rows],
        )
        if (
            kind != "date"
            and (
                differs := ~np.isclose(was, now, 1e-9, 1e-12, True)
                if kind == "numeric"
                else was.str.strip().to_numpy() != now.str.strip().to_numpy()
            ).any()
        ):
            id, value = old.ids[differs.argmax()], was.iloc[differs.argmax()]
            raise InputError(f"the id {id!r} in {intake.table.name} belongs to another item, whose {name} is {value!r}")
