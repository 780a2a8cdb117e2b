"""Reading what labellers send back: our table, Label Studio's JSON, or COCO."""

import json
import zipfile
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from posixpath import basename, splitext
from typing import Any
from urllib.parse import unquote

import pandas as pd

from adc_gym.campaign.io import label_studio
from adc_gym.campaign.io.ids import CHECK, check_code
from adc_gym.campaign.items import fetch
from adc_gym.campaign.labels import SKIP, Classes, column_labels
from adc_gym.campaign.recording import Answer
from adc_gym.campaign.store import Store
from adc_gym.data.boxes import coco
from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.files import as_uploaded, key
from adc_gym.data.boxes.folder import MAX_JSON_BYTES
from adc_gym.data.cells import to_text
from adc_gym.data.images import ImageColumn
from adc_gym.data.parsing import parsing
from adc_gym.data.spelling import spelling
from adc_gym.data.table_files import read_table
from adc_gym.data.tables import Data, Table
from adc_gym.errors import InputError

# Columns that say who gave an answer, unless the pool has them too. The last two are Prodigy's.
LABELLER_COLUMNS = ("labeller", "labeler", "annotator", "labelled_by", "labeled_by", "_annotator_id", "_session_id")
_VERDICTS = {"accept", "reject", "ignore"}  # In Prodigy's column `answer`.


class LabelReader:
    """Turns a file into answers, or raises at the first thing in it that does not fit the campaign.

    Args:
        accept_empty: Whether an image that a COCO file lists without boxes has been looked at and has none.

    Attributes:
        has_other_questions: Whether a Label Studio file held answers that are not labels.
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
        self._labellers = {spelling(name): name for name in store.labellers()}
        self.notes: list[str] = []
        self.has_other_questions = False

    def read(self, data: Data) -> list[Answer]:
        answers = self._read(data)
        first: dict[int, Answer] = {}
        disputed = {}
        for answer in answers:
            if answer.label not in (None, SKIP) and first.setdefault(answer.item, answer).label != answer.label:
                disputed[answer.item] = answer.place
        if disputed:
            self.notes.append(
                f"Labellers disagree on {len(disputed)} items, first {next(iter(disputed.values()))}; "
                "ground truth counts, else the majority, else the newest"
            )
        return answers

    def _read(self, data: Data) -> list[Answer]:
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

    def _check(self, item: int, code: object, place: str) -> None:
        if code and str(code).casefold() != check_code(self._store.digest_of(item)):
            raise InputError(
                f"{place} is not this campaign's item of that id, by its {CHECK}; "
                "the file belongs to another campaign, or its columns were sorted apart"
            )

    def _labeller(self, name: str) -> str:
        return self._labellers.setdefault(spelling(name), name)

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
        table = read_answer_table(data, self._encoding, self._decimal)
        theirs = {name.casefold() for part in self._store.parts() for name in part.columns}
        who = next((name for name in LABELLER_COLUMNS if name in table.frame and name not in theirs), None)
        if "answer" not in theirs or table.name.endswith(".jsonl"):
            table = _with_verdicts(table)
        for name in filter(None, ["item_id", "label", who]):
            is_garbled = to_text(table.column(name)).str.contains("\N{REPLACEMENT CHARACTER}", na=False)
            table.refuse(name, is_garbled.to_numpy(bool), "is garbled; name its encoding, as in --encoding cp1252")

        def texts(name: str | None) -> list[str]:
            return to_text(table.frame[name]).fillna("").tolist() if name in table.frame else [""] * len(table)

        labels = column_labels(table, "label", self._setup.kind, self._setup.classes)
        rows = zip(table.frame.index, texts("item_id"), texts(CHECK), texts(who), labels, strict=True)
        answers = []
        for row, id, code, labeller, label in rows:
            if id or label is not None:
                place = f"{table.name}, row {row}"
                item = self._item(place, id, id.removeprefix("'"), id.removesuffix(".0"))
                self._check(item, code, place)
                answers.append(Answer(item, label, place, self._labeller(labeller)))
        return answers

    def _label_studio(self, tasks: list[Any], path: Path) -> list[Answer]:
        form = "a Label Studio task of ours, exported as JSON (not JSON-MIN)"
        with parsing(f"an entry of {path}", form):
            questions = label_studio.questions(tasks)
        only_ours = label_studio.CONTROL in questions
        self.has_other_questions = len(questions) > 1
        answers = []
        for index, task in enumerate(tasks, 1):
            with parsing(f"{path}, entry {index},", form):
                place = f"{path}, task {task.get('id', index)}"
                data = task["data"]
                if "item_id" not in data and "image" in data:
                    item = self._item_by_file(place, unquote(data["image"]))
                else:
                    item = self._item(place, str(data["item_id"]))
                self._check(item, data.get(CHECK), place)
                measure = partial(self._size, item)
                given = label_studio.annotations(
                    task, self._setup.kind, self._classes, place, measure, only_ours=only_ours
                )
            answers.append(Answer(item, None, place))
            for each in given:
                labeller = self._labeller(each.labeller)
                answers.append(Answer(item, each.label, place, labeller, each.time, each.is_ground_truth))
        return answers

    def _coco(self, document: Any, path: Path) -> list[Answer]:
        if not self._setup.image_column or self._setup.kind in ("regression", "multi-label"):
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


def read_answer_table(data: Data, encoding: str | None = None, decimal: str | None = None) -> Table:
    """Only a few columns matter, so the others may be in any encoding, and a row may lack its last empty cells."""
    if not encoding and not isinstance(data, pd.DataFrame) and Path(data).expanduser().is_file():
        with Path(data).expanduser().open("rb") as file:
            encoding = json.detect_encoding(file.read(4))  # By the byte-order mark.
    expected = ["item_id", "label", CHECK, *LABELLER_COLUMNS]
    return read_table(data, expected, encoding=encoding, decimal=decimal, lenient=True)


def _with_verdicts(table: Table) -> Table:
    """In Prodigy's rows, the label is a proposal: `reject` leaves the item out for labelling, and `ignore` skips it."""
    if "answer" not in table.frame:
        return table
    verdicts = to_text(table.frame["answer"]).str.lower().fillna("")
    if _VERDICTS.isdisjoint(verdicts) or not _VERDICTS.issuperset(verdicts[verdicts != ""]):
        return table
    labels = to_text(table.column("label")).where(verdicts == "accept").mask(verdicts == "ignore", "(skip)")
    return replace(table, frame=table.frame.assign(label=labels))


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
