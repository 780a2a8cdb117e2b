"""The campaign's contents as tables and exports."""

import json
from pathlib import Path

import pandas as pd

from adc_gym.campaign.io.write_batch import with_ids
from adc_gym.campaign.items import fetch, labelled
from adc_gym.campaign.store import Store
from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.export import LabelledImage, export_boxes
from adc_gym.errors import InputError


def item_table(store: Store, *, only_labelled: bool) -> pd.DataFrame:
    rows = store.rows(
        "SELECT item, state, label FROM states WHERE state = 'labelled'"
        if only_labelled
        else "SELECT number, iif(state != 'released', state, 'unlabelled'), label "
        "FROM items LEFT JOIN states ON item = number"
    )
    table = with_ids(store, fetch(store, [row[0] for row in rows], images=False))
    if not only_labelled:
        table["state"] = [row[1] for row in rows]
    return table.assign(label=pd.Series([row[2] and json.loads(row[2]) for row in rows], dtype=object))


def history_table(store: Store) -> pd.DataFrame:
    query = "SELECT time, action, id, label, note FROM history LEFT JOIN items ON item = items.number"
    query += " ORDER BY history.number"
    rows = [
        (time, action, id, label and json.loads(label), note) for time, action, id, label, note in store.rows(query)
    ]
    return pd.DataFrame(rows, columns=["time", "action", "item_id", "label", "note"])


def export_labelled_images(store: Store, folder: Path, format: str) -> None:
    if store.setup.kind != "detection":
        raise InputError(f"only boxes are exported to a folder; name a .csv file instead of {folder}")
    (numbers, labels), names = labelled(store), dict(store.rows("SELECT number, name FROM sources"))
    items = fetch(store, numbers)
    rows = zip(items.table.frame["image"], items.ids, items.sources.tolist(), labels, strict=True)
    images = [
        LabelledImage(Path(file), id, names[source], "train", [Box(*box) for box in boxes])
        for file, id, source, boxes in rows
    ]
    export_boxes(images, store.setup.classes, folder, format)
