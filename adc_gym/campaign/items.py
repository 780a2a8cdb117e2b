"""Reading items back from the campaign."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json

from adc_gym.campaign.io import image_folders
from adc_gym.campaign.store import Store
from adc_gym.data.tables import Table

_BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class Items:
    """In the order asked for.

    Attributes:
        shown: Every column as it was written.
        table: The input columns as an encoder takes them, indexed by id. An image is a whole path, or its bytes.
    """

    ids: list[str]
    sources: np.ndarray
    shown: pd.DataFrame
    table: Table


def fetch(store: Store, numbers: Sequence[int], *, images: bool = True) -> Items:
    """Without `images`, no image is looked for, so that labels can be exported whatever became of them."""
    setup = store.setup
    image = setup.image_column
    found = store.items(numbers, images=images)
    shown_by_part = []
    inputs_by_part = []
    for number, rows in found.groupby("part"):
        part = store.part(number)
        cells = decode_rows(rows["cells"], part.columns)
        parsed = decode_rows(rows["parsed"], part.parsed_columns, setup.numeric_columns)
        inputs = pd.DataFrame({name: parsed[name] if name in parsed else cells[name] for name in setup.columns})
        if images and image:
            root = image_folders.find(store, number)
            paths = [blob or str(root / path) for path, blob in zip(cells[image], rows["image"], strict=True)]
            inputs[image] = pd.Series(paths, rows.index, object)
        shown_by_part.append(cells)
        inputs_by_part.append(inputs)

    ids = found["id"].tolist()
    shown = _in_order(shown_by_part, list(setup.columns)).fillna("")
    numeric = dict.fromkeys(setup.numeric_columns, float)
    inputs = _in_order(inputs_by_part, list(setup.columns)).astype(numeric).set_axis(ids)
    return Items(ids, found["source"].to_numpy(int), shown, Table(inputs, "the campaign"))


def at_hand(store: Store, numbers: Sequence[int]) -> list[int]:
    """Without those whose image file is gone. An item that is only looked at must not stop a campaign."""
    column = store.setup.image_column
    if not column or not numbers:
        return list(numbers)
    images = fetch(store, numbers).table.frame[column]
    return [
        number
        for number, image in zip(numbers, images, strict=True)
        if isinstance(image, bytes) or Path(image).exists()
    ]


def _in_order(frames: list[pd.DataFrame], columns_if_empty: list[str]) -> pd.DataFrame:
    if not frames:
        return pd.DataFrame(columns=columns_if_empty)
    return pd.concat(frames).sort_index()


def encode_rows(frame: pd.DataFrame) -> list[str]:
    """Each row as a JSON object keyed by the number of its column."""
    numbered = frame.set_axis(range(frame.shape[1]), axis=1)
    text = numbered.to_json(orient="records", lines=True, double_precision=15, date_format="iso")
    return text.splitlines() if frame.size else ["{}"] * len(frame)


def decode_rows(lines: pd.Series, names: list[str], numeric: Collection[str] = ()) -> pd.DataFrame:
    """The columns hold text, apart from the `numeric` ones."""
    if not names:
        return pd.DataFrame(index=lines.index)
    texts = lines.tolist()
    types = {str(number): pa.float64() if name in numeric else pa.string() for number, name in enumerate(names)}
    table = pyarrow.json.read_json(
        pa.BufferReader("\n".join(texts).encode()),
        pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES + max(map(len, texts))),  # A line must fit in a block.
        pyarrow.json.ParseOptions(pa.schema(types)),
    )
    return table.to_pandas().set_axis(names, axis=1).set_axis(lines.index)


def labelled(store: Store) -> tuple[list[int], list[Any]]:
    """The numbers of the items to train on, source by source, and their labels."""
    rows = store.training_labels()
    return [row.item for row in rows], [json.loads(row.label) for row in rows]
