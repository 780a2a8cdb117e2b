"""Labels in the one form that a campaign stores, however they were spelt."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.boxes.box import Box, usable
from adc_gym.data.cells import to_numbers, to_text
from adc_gym.data.label_columns import with_lists_as_text
from adc_gym.data.label_sets import MULTI_LABEL, SEPARATORS, split_cell
from adc_gym.data.parsing import parsing
from adc_gym.data.spelling import spelling, usual_spellings
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError
from adc_gym.spreadsheet import printable

SKIP = object()  # The answer for an item that cannot be labelled.
NO_CLASS = "none"  # The answer for a multi-label item that has none of the classes.
_BOX_DECIMALS = 6
_BOXES_IN_A_CELL = "skip, or boxes as we export them; add COCO or Label Studio JSON"
_SKIP_WORDS = ("skip", "skipped", "(skip)")


class Classes:
    """Finds a class however it is spelt: in other capitals, say, or after a spreadsheet has made 01 into 1."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = dict.fromkeys(names)
        self._by_loose_spelling = defaultdict(list)
        for name in names:
            self._by_loose_spelling[_loose(name)].append(name)

    def find(self, text: str) -> str | None:
        if text in self._names:
            return text
        close = self._by_loose_spelling.get(_loose(text), [])
        return close[0] if len(close) == 1 else None

    def require(self, text: object, place: str) -> str:
        name = self.find(str(text).strip())
        if name is None:
            raise InputError(f"{place}: {text!r} is not a class; the classes are {listed(self._names)}")
        return name

    def several(self, texts: Sequence[object], place: str) -> list[str]:
        """The label of a multi-label item: its classes, in the campaign's order."""
        names = [self.require(text, place) for text in texts]
        if len(set(names)) < len(names):
            raise InputError(f"{place}: a class is named twice; list the item's classes by name, each once")
        return [name for name in self._names if name in names]

    def in_cell(self, text: str, place: str) -> list[str]:
        """The same from a list, or from names with a separator between them. `none` stands for no class."""
        if self.find(text):
            return self.several([text], place)
        if text.casefold() == NO_CLASS:
            return []
        separator = next((each for each in SEPARATORS if each in text), SEPARATORS[0])
        return self.several(split_cell(text, separator), place)

    def boxes(self, boxes: Sequence[Box], place: str) -> list[list[Any]]:
        """Each box as a list of the fields of `Box`, in a fixed order."""
        rows = []
        for name, *edges, flag in usable(boxes, place):
            rounded = [round(edge, _BOX_DECIMALS) for edge in edges]
            rows.append([self.require(name, place), *rounded, flag])
        return sorted(rows)


def _loose(text: str) -> str:
    return spelling(printable(text))


def distinct_classes(found: Sequence[object], known: Sequence[str] = ()) -> list[str]:
    """`known`, and then the names that are not just another spelling of an earlier one."""
    new = [name for name in map(str, found) if name]
    usual = usual_spellings(dict.fromkeys([*known, *new], 1))
    names = list(known)
    taken = {usual[name] for name in known}
    for name in new:
        if usual[name] not in taken:
            names.append(name)
        taken.add(usual[name])
    return names


def skip_word(classes: Sequence[str]) -> str:
    """What a labeller writes for an item that cannot be labelled."""
    return "(skip)" if Classes(classes).find("skip") else "skip"


def is_skip(texts: pd.Series) -> np.ndarray:
    return to_text(texts).str.lower().isin(_SKIP_WORDS).to_numpy(bool)


def column_labels(table: Table, column: str, kind: str, class_names: Sequence[str]) -> list[Any]:
    """For each row a class, a list of classes or boxes, a number, `SKIP`, or None if it is blank."""
    texts = to_text(with_lists_as_text(table, column).column(column))
    classes = Classes(class_names)
    labels: list[Any] = [None] * len(table)
    rows = np.flatnonzero(texts.notna())
    for row, text in zip(rows.tolist(), texts.iloc[rows].tolist(), strict=True):
        if text.casefold() in _SKIP_WORDS and not classes.find(text):
            labels[row] = SKIP
        elif kind == "classification":
            labels[row] = classes.find(text) or _only_class(text, classes, table.place(column, row))
        elif kind == MULTI_LABEL:
            labels[row] = classes.in_cell(text, table.place(column, row))
        elif kind == "detection":
            labels[row] = _parse_boxes(text, classes, table.place(column, row))
    if kind == "regression":
        answered = [row for row in rows.tolist() if labels[row] is not SKIP]
        if answered:
            values, _ = to_numbers(table.rows(np.array(answered)), column)
            for row, value in zip(answered, values.tolist(), strict=True):
                labels[row] = None if np.isnan(value) else value
    return labels


def _only_class(text: str, classes: Classes, place: str) -> str:
    """Some tools export a single class in a list."""
    names = split_cell(text, "\0")
    return classes.require(names[0] if len(names) == 1 else text, place)


def _parse_boxes(text: str, classes: Classes, place: str) -> list[list[Any]]:
    with parsing(place, _BOXES_IN_A_CELL):
        boxes = [
            Box.around(name, [left, right], [top, bottom], int(flag))
            for name, left, top, right, bottom, flag in json.loads(text)
        ]
        return classes.boxes(boxes, place)
