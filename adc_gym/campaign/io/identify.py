"""Telling which item a row or an image is, so that the same one is never added twice."""

import hashlib
import io
import os
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from adc_gym.campaign.io import image_folders
from adc_gym.campaign.io.ids import path_ids, row_digests, row_ids
from adc_gym.campaign.io.read_pool import Pool
from adc_gym.campaign.io.resaved import may_be_among, same_rows
from adc_gym.campaign.items import at_hand, decode_rows, encode_rows, fetch
from adc_gym.campaign.store import Store
from adc_gym.data.images import ImageColumn
from adc_gym.data.spelling import spelling

_ROWS_AT_ONCE = 50_000
_FINGERPRINT_BYTES = 4096


def identify(
    store: Store, pool: Pool, cells: pd.DataFrame, parsed: pd.DataFrame, id_column: str | None, part: int
) -> tuple[list[str], list[int]]:
    """Each item's id, and a digest by which another item that claims the id is found out."""
    table = pool.table
    image = store.setup.image_column
    rows = cells.reset_index(drop=True).assign(**{str(name): each.array for name, each in parsed.items()})
    if image:
        images = ImageColumn(table, image)
        rows[image] = [_fingerprint(images.source(row)) for row in range(len(table))]
    if pool.is_folder:
        prefixes = store.fact("prefixes") or {}
        known: dict[Path, str] = {}
        for number, prefix in reversed(prefixes.items()):  # So that a folder read twice keeps its first prefix.
            known[image_folders.find(store, int(number))] = prefix
        ids, prefix = path_ids(table.folder, cells[image].tolist(), dict(reversed(known.items())))
        prefixes[part] = prefix
        store.set_fact("prefixes", prefixes)
        return ids, row_digests(rows).view(np.int64).tolist()
    rows = rows.reindex(columns=_identifying(store, cells, id_column), fill_value="")
    digests = row_digests(pd.concat([rows, pd.Series(pool.sources)], axis=1, ignore_index=True))
    return row_ids(table, digests, id_column), digests.view(np.int64).tolist()


def _identifying(store: Store, cells: pd.DataFrame, id_column: str | None) -> list[str]:
    """Columns that the first table lacked, such as notes, do not make an item new."""
    names = set(store.setup.columns)
    if not id_column:
        names.update(store.part(0).columns if store.num_parts else list(cells))
    return sorted(names)


def resaved_rows(
    store: Store,
    pool: Pool,
    cells: pd.DataFrame,
    parsed: pd.DataFrame,
    id_column: str | None,
    ids: list[str],
    digests: list[int],
) -> dict[int, int]:
    """The rows that differ from an item only as a spreadsheet saves it again, each with that item's number."""
    earlier = store.digests_by_id(ids)
    is_known = np.array([earlier.get(id) == digest for id, digest in zip(ids, digests, strict=True)])
    if is_known.all():
        return {}
    known = set(compress(ids, is_known))
    names = _identifying(store, cells, id_column)
    numeric = store.setup.numeric_columns

    def comparable(shown: pd.DataFrame, inputs: pd.DataFrame, sources: np.ndarray, own_ids: list[str]) -> pd.DataFrame:
        rows = shown.reset_index(drop=True).assign(**{str(name): inputs[name].to_numpy() for name in parsed})
        keys = pd.DataFrame({"source": pd.Series(sources).map(spelling), "id": own_ids if id_column else ""})
        return pd.concat([rows.reindex(columns=names, fill_value=""), keys], axis=1, ignore_index=True)

    def stored(numbers: list[int]) -> pd.DataFrame:
        items = fetch(store, numbers, images=False)
        sources = np.array(store.source_names(), object)[items.sources]
        rows = comparable(items.shown, items.table.frame, sources, items.ids).set_axis(numbers)
        return rows[[id not in known for id in items.ids]]

    as_stored = decode_rows(pd.Series(encode_rows(parsed)), list(parsed), numeric)
    rows = comparable(cells, as_stored, pool.sources, ids)[~is_known]
    # The column with the most different cells rules out nearly all items, so that few are read whole.
    telling = max(range(len(names)), key=lambda position: rows[position].nunique())
    column = store.cells_in_column(names[telling])
    column = column.astype(float if names[telling] in numeric else "string[pyarrow]")
    numbers = column.index[may_be_among(column, rows[telling])].tolist()
    pairs = same_rows(rows, (stored(numbers[at : at + _ROWS_AT_ONCE]) for at in range(0, len(numbers), _ROWS_AT_ONCE)))
    return {row: item for row, item in pairs.items() if _has_image(store, pool, row, item)}


def _has_image(store: Store, pool: Pool, row: int, item: int) -> bool:
    """Whether the row has the item's image, if there are images. Two folders may use the same paths."""
    column = store.setup.image_column
    if not column:
        return True
    if not at_hand(store, [item]):
        return False
    own = ImageColumn(fetch(store, [item]).table, column).source(0)
    return _fingerprint(own) == _fingerprint(ImageColumn(pool.table, column).source(row))


def _fingerprint(image: str | io.BytesIO | Image.Image) -> str:
    """Of a file, its size and a few kilobytes from its middle, so that a large folder need not be read."""
    if isinstance(image, str):
        with open(image, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(size // 2)
            content = file.read(_FINGERPRINT_BYTES) + str(size).encode()
    else:
        content = image.tobytes() if isinstance(image, Image.Image) else image.getvalue()
    return hashlib.sha256(content).hexdigest()
