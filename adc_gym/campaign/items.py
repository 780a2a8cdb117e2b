"""Reading items back from the campaign."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.campaign.io import image_folders
from adc_gym.campaign.store import Store
from adc_gym.data.tables import Table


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
    rows = store.rows(
        "SELECT items.id, source, part, cells, parsed, iif(?, image, NULL) "
        "FROM json_each(?) AS asked CROSS JOIN items ON number = asked.value",
        images,
        json.dumps([int(number) for number in numbers]),
    )
    setup, found = (
        store.setup,
        pd.DataFrame(rows, columns=["id", "source", "part", "cells", "parsed", "image"], dtype=object),
    )
    shown, inputs = [], []
    for part, own in found.groupby("part"):
        columns = json.loads(store.value("SELECT columns FROM parts WHERE number = ?", part))
        cells, parsed = (_frame(own[field], names) for field, names in zip(["cells", "parsed"], columns, strict=True))
        shown.append(cells)
        inputs.append(pd.DataFrame({name: (parsed if name in parsed else cells)[name] for name in setup.columns}))
        if images and (image := setup.image_column):
            root = image_folders.find(store, part)
            paths: list[Any] = [blob or str(root / path) for path, blob in zip(cells[image], own["image"], strict=True)]
            inputs[-1][image] = pd.Series(paths, own.index, object)
    frames = [pd.concat(each or [pd.DataFrame(columns=list(setup.columns))]).sort_index() for each in (shown, inputs)]
    numeric = {name: float for name, kind in setup.columns.items() if kind == "numeric"}
    table = Table(frames[1].astype(numeric).set_axis(found["id"].tolist()), "the campaign")
    return Items(found["id"].tolist(), found["source"].to_numpy(int), frames[0].fillna(""), table)


def _frame(lines: pd.Series, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame([list(row.values()) for row in json.loads(f"[{','.join(lines)}]")], lines.index, names)


def labelled(store: Store) -> tuple[list[int], list[Any]]:
    """The numbers of the items to train on, source by source, and their labels."""
    rows = store.rows("SELECT item, label FROM states WHERE state = 'labelled' AND NOT unused ORDER BY source, item")
    return [item for item, _ in rows], [json.loads(label) for _, label in rows]
