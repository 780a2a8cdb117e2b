"""Labels in the one form that a campaign stores, however they were spelt."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from adc_gym.campaign.ledger import SKIP
from adc_gym.campaign.store import Setup
from adc_gym.data.boxes.box import Box, usable
from adc_gym.data.cells import to_numbers, to_text
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError

_SKIP_WORDS = ("skip", "skipped", "(skip)")


class Classes:
    """Finds a class after a spreadsheet has changed its capitals, or made 1 into 1.0 or 01 into 1."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._loosely = dict.fromkeys(names), defaultdict(list)
        for name in names:
            self._loosely[_loose(name)].append(name)

    def find(self, text: str) -> str | None:
        close = self._loosely.get(_loose(text), [])
        return text if text in self._names else close[0] if len(close) == 1 else None

    def require(self, text: object, place: str) -> str:
        if (name := self.find(str(text).strip())) is None:
            raise InputError(f"{place}: {text!r} is not a class; the classes are {listed(self._names)}")
        return name

    def boxes(self, boxes: Sequence[Box], place: str) -> list[list[Any]]:
        kept = usable(boxes, place)
        return sorted([self.require(box.name, place), *(round(each, 6) for each in box[1:5]), box.flag] for box in kept)


def _loose(text: str) -> str:
    text = text.removeprefix("'").casefold()
    return match[1] if (match := re.fullmatch(r"0*(\d+)([.,]0{1,2})?", text)) else text


def column_labels(table: Table, column: str, setup: Setup) -> list[Any]:
    """For each row a class, a number, `SKIP`, or None if it is blank."""
    texts, classes = to_text(table.column(column)), Classes(setup.classes)
    labels: list[Any] = [None] * len(table)
    rows = np.flatnonzero(texts.notna())
    for row, text in zip(rows.tolist(), texts.iloc[rows].tolist(), strict=True):
        if text.casefold() in _SKIP_WORDS and not classes.find(text):
            labels[row] = SKIP
        elif setup.kind == "classification":
            labels[row] = classes.find(text) or classes.require(text, table.place(column, row))
        elif setup.kind == "detection":
            raise InputError(
                f"{table.place(column, row)}: boxes come as Label Studio or COCO JSON; a table can only skip"
            )
    if setup.kind == "regression" and (answered := [row for row in rows.tolist() if labels[row] is not SKIP]):
        for row, value in zip(answered, to_numbers(table.rows(np.array(answered)), column)[0].tolist(), strict=True):
            labels[row] = None if np.isnan(value) else value
    return labels
