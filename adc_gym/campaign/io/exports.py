"""The campaign's contents as tables and exports."""

import json
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import pandas as pd

from adc_gym.campaign.io.item_tables import with_ids
from adc_gym.campaign.io.replacing import check_replaceable
from adc_gym.campaign.items import fetch, labelled
from adc_gym.campaign.store import Store
from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.export import LabelledImage, export_boxes
from adc_gym.errors import InputError
from adc_gym.files import write_atomically
from adc_gym.spreadsheet import to_csv


def item_table(store: Store, *, only_labelled: bool) -> pd.DataFrame:
    states = store.labelled_states() if only_labelled else store.all_states()
    items = fetch(store, states["item"].tolist(), images=False)
    table = with_ids(store, items)
    if not only_labelled:
        table["state"] = states["state"].tolist()
    labels = [_decoded(label) for label in states["label"]]
    return table.assign(label=pd.Series(labels, dtype=object))


def history_table(store: Store) -> pd.DataFrame:
    rows = [(row.time, row.action, row.item_id, _decoded(row.label), row.note) for row in store.history()]
    return pd.DataFrame(rows, columns=["time", "action", "item_id", "label", "note"])


def _decoded(label: str | None) -> Any:
    return None if label is None else json.loads(label)


def export_table(store: Store, what: str, path: Path) -> None:
    """Write the `labels`, the `items` or the `history` as CSV, with boxes as JSON."""
    table = history_table(store) if what == "history" else item_table(store, only_labelled=what == "labels")
    labels = table["label"].map(lambda label: json.dumps(label) if isinstance(label, list) else label)
    content = to_csv(table.assign(label=labels), mark=True)
    is_continued = path.is_file() and content.removeprefix(BOM_UTF8).startswith(
        path.read_bytes().removeprefix(BOM_UTF8)
    )
    if not is_continued:  # As a history is.
        check_replaceable(store, path)
    write_atomically(path, content)


def export_model(store: Store, folder: Path) -> None:
    files = store.model_files()
    if folder.exists() and any(each.name not in files for each in folder.iterdir()):
        raise InputError(f"{folder} holds other files; choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content)


def export_labelled_images(store: Store, folder: Path, format: str) -> None:
    if store.setup.kind != "detection":
        raise InputError(f"only boxes are exported to a folder; name a .csv file instead of {folder}")
    numbers, labels = labelled(store)
    names = store.source_names()
    items = fetch(store, numbers)
    rows = zip(items.table.frame["image"], items.ids, items.sources.tolist(), labels, strict=True)
    images = [
        LabelledImage(Path(file), id, names[source], "train", [Box(*box) for box in boxes])
        for file, id, source, boxes in rows
    ]
    export_boxes(images, store.setup.classes, folder, format)
