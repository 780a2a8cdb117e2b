"""Reading what labellers send back: our CSV, Label Studio's JSON, or COCO."""

import json
import zipfile
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path
from posixpath import basename, splitext
from typing import Any
from urllib.parse import unquote

import pandas as pd

from adc_gym.campaign.io import label_studio
from adc_gym.campaign.items import fetch
from adc_gym.campaign.labels import Classes, column_labels
from adc_gym.campaign.recording import Answer
from adc_gym.campaign.store import Store
from adc_gym.data.boxes import coco
from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.files import as_uploaded, key
from adc_gym.data.boxes.folder import MAX_JSON_BYTES
from adc_gym.data.cells import to_text
from adc_gym.data.images import ImageColumn
from adc_gym.data.parsing import parsing
from adc_gym.data.tables import Data, read_table
from adc_gym.errors import InputError


class LabelReader:
    """Turns a file into answers, or raises at the first thing in it that does not fit the campaign.

    Args:
        accept_empty: Whether an image that a COCO file lists without boxes has been looked at and has none.
    """

    def __init__(
        self, store: Store, *, encoding: str | None = None, decimal: str | None = None, accept_empty: bool = False
    ) -> None:
        self._store = store
        self._setup = store.setup
        self._classes = Classes(self._setup.classes)
        self._encoding = encoding
        self._decimal = decimal
        self._accept_empty = accept_empty
        self.notes: list[str] = []

    def read(self, data: Data) -> list[Answer]:
        if isinstance(data, pd.DataFrame):
            return self._table(data)
        path = Path(data).expanduser()
        if path.suffix.lower() not in (".json", ".zip"):
            return self._table(data)
        answers = []
        for document in _documents(path):
            if isinstance(document, list):
                answers += self._label_studio(document, path)
            else:
                answers += self._coco(document, path)
        return answers

    def _item(self, place: str, *spellings: str) -> int:
        for id in spellings:
            number = self._store.item_number(id)
            if number is not None:
                return number
        raise InputError(f"{place}: {spellings[0]!r} is not an item of this campaign")

    def _item_by_file(self, place: str, file: str) -> int:
        """By the path that we gave it. Only an upload, which loses its folders, goes by its name alone."""
        name = file.replace("\\", "/").rpartition("?d=" + label_studio.IMAGES + "/")[2]
        plain = "/".join(part for part in key(name) if part != "default")
        try:
            return self._item(place, name, splitext(name)[0], plain, splitext(plain)[0], unquote(splitext(plain)[0]))
        except InputError:
            bare = basename(as_uploaded(name))
            is_upload = bare != basename(name) or "/" not in plain
            ids = self._ids_named(basename(name), bare, splitext(bare)[0]) if is_upload else []
            if not ids:
                raise
        if len(ids) > 1:
            raise InputError(f"{place}: {file!r} may be {ids[0]!r} or {ids[1]!r}; import our tasks, which keep the ids")
        return self._item(place, ids[0])

    def _ids_named(self, *file_names: str) -> list[str]:
        """The items that have the first of these names that any has."""
        for name in file_names:
            if name in self._ids_by_name:
                return self._ids_by_name[name]
        return []

    @cached_property
    def _ids_by_name(self) -> dict[str, list[str]]:
        ids = defaultdict(list)
        for id in self._store.item_ids():
            ids[basename(id)].append(id)
        return ids

    def _is_open(self, item: int) -> bool:
        """A missing box is too weak a sign to overturn a label or a skip."""
        return self._store.state_of(item).state not in ("labelled", "skipped")

    def _size(self, item: int) -> tuple[int, int]:
        table = fetch(self._store, [item]).table
        return ImageColumn(table, str(self._setup.image_column)).read(0).size

    def _table(self, data: Data) -> list[Answer]:
        table = read_table(data, ["item_id", "label"], encoding=self._encoding, decimal=self._decimal)
        ids = to_text(table.column("item_id")).fillna("").tolist()
        labels = column_labels(table, "label", self._setup.kind, self._setup.classes)
        answers = []
        for row, (id, label) in enumerate(zip(ids, labels, strict=True)):
            if id or label is not None:
                place = f"{table.name}, row {table.frame.index[row]}"
                item = self._item(place, id, id.removeprefix("'"), id.removesuffix(".0"))
                answers.append(Answer(item, label, place))
        return answers

    def _label_studio(self, tasks: list[Any], path: Path) -> list[Answer]:
        answers = []
        disputed = []
        for index, task in enumerate(tasks, 1):
            with parsing(f"{path}, entry {index},", "a Label Studio task of ours, exported as JSON (not JSON-MIN)"):
                place = f"{path}, task {task.get('id', index)}"
                data = task["data"]
                if "item_id" not in data and "image" in data:
                    item = self._item_by_file(place, unquote(data["image"]))
                else:
                    item = self._item(place, str(data["item_id"]))
                given = label_studio.labels(task, self._setup.kind, self._classes, place, partial(self._size, item))
            answers.append(Answer(item, given[0], place))
            if any(other != given[0] for other in given):
                disputed.append(place)
        if disputed:
            self.notes.append(
                f"Labellers disagree on {len(disputed)} items, first {disputed[0]}; ground truth or the newest counts"
            )
        return answers

    def _coco(self, document: Any, path: Path) -> list[Answer]:
        if not self._setup.image_column or self._setup.kind == "regression":
            raise InputError(f"{path} is not a list of Label Studio tasks, and COCO cannot label these items")
        with parsing(path, "COCO JSON"):
            images = document["images"]
            for image in images:
                image["item"] = self._item_by_file(str(path), image["file_name"])
        answers = []
        all_boxes = coco.boxes_by_image(document, path, images, lambda image: self._size(image["item"]))
        for image, boxes in zip(images, all_boxes, strict=True):
            place = f"{path}, image {image['file_name']!r}"
            label: Any = self._classes.boxes(boxes, place)
            if self._setup.kind == "classification":  # COCO has no tags, so any box names the class.
                names = {Box(*box).name for box in label}
                if len(names) > 1:
                    raise InputError(f"{place} has boxes of several classes, but an item has one")
                label = next(iter(names), None)
            elif not label and not (self._accept_empty and self._is_open(image["item"])):
                label = None
            answers.append(Answer(image["item"], label, place))
        empty = sum(answer.label is None and self._is_open(answer.item) for answer in answers)
        if self._setup.kind == "detection" and empty:
            self.notes.append(
                f"COCO does not say whether the {empty} images without boxes were looked at; if so, pass --accept-empty"
            )
        return answers


def _documents(path: Path) -> list[Any]:
    """A JSON file, or those in a zip file as CVAT exports it."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with parsing(path, "JSON, or a zip file with COCO JSON in it"):
        if not zipfile.is_zipfile(path):
            _check_size(path, path.stat().st_size)
            return [json.loads(path.read_bytes())]
        with zipfile.ZipFile(path) as archive:
            members = [
                each
                for each in archive.infolist()
                if each.filename.lower().endswith(".json") and "/." not in each.filename
            ]
            _check_size(path, sum(each.file_size for each in members))
            return [json.loads(archive.read(each)) for each in members]


def _check_size(path: Path, size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise InputError(f"{path} is over the limit of 1 GB for annotation files; export fewer tasks")
