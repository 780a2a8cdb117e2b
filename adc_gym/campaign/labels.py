"""Labels in the one form that a campaign stores, however they were spelt."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.campaign.recording import SKIP
from adc_gym.campaign.store import Setup
from adc_gym.data.boxes.box import Box, usable
from adc_gym.data.cells import to_numbers, to_text
from adc_gym.data.parsing import parsing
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


def distinct_classes(found: Sequence[object], known: Sequence[str] = ()) -> list[str]:
    """`known`, and then the names that are not just another spelling of an earlier one."""
    names = {_loose(name): name for name in known}
    return [
        *known,
        *(name for name in map(str, found) if _loose(name) not in names and names.setdefault(_loose(name), name)),
    ]


def is_skip(texts: pd.Series) -> np.ndarray:
    return to_text(texts).str.lower().isin(_SKIP_WORDS).to_numpy(bool)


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
            with parsing(
                place := table.place(column, row), "skip, or boxes as we export them; add COCO or Label Studio JSON"
            ):
                labels[row] = classes.boxes(
                    [Box.around(n, [a, c], [b, d], int(f)) for n, a, b, c, d, f in json.loads(text)], place
                )
    if setup.kind == "regression" and (answered := [row for row in rows.tolist() if labels[row] is not SKIP]):
        for row, value in zip(answered, to_numbers(table.rows(np.array(answered)), column)[0].tolist(), strict=True):
            labels[row] = None if np.isnan(value) else value
    return labels
