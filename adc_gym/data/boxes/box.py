"""One box, and the padded arrays of boxes that models read and write."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from adc_gym.data.ragged import ragged_range
from adc_gym.errors import InputError

MAX_BOXES = 2000  # Per image.
_LEAST_SIDE = 1e-5  # As a share of the image.

# The flags of a box.
ORDINARY = 0
DIFFICULT = 1
CROWD = 2

# The columns of an array of boxes. A label ends with its flag, and a detection with its score.
LEFT = 0
TOP = 1
RIGHT = 2
BOTTOM = 3
CLASS = 4
FLAG = 5
SCORE = 5
NUM_COLUMNS = 6
CORNERS = slice(LEFT, BOTTOM + 1)
TOP_LEFT = slice(LEFT, TOP + 1)
BOTTOM_RIGHT = slice(RIGHT, BOTTOM + 1)

PADDING = -1  # The class of a row that holds no box.


class Box(NamedTuple):
    """Corners as shares of the upright image. Finding or missing one with a `flag` changes no score."""

    name: str
    left: float
    top: float
    right: float
    bottom: float
    flag: int = ORDINARY

    @classmethod
    def around(cls, name: str, xs: Sequence[float], ys: Sequence[float], flag: int = ORDINARY) -> "Box":
        if not math.isfinite(sum(xs) + sum(ys)):
            raise ValueError("a coordinate is not a finite number")
        if not name.strip():
            raise ValueError("a box has a class without a name")
        return cls(name.strip(), _clip(min(xs)), _clip(min(ys)), _clip(max(xs)), _clip(max(ys)), flag)

    @classmethod
    def from_pixels(
        cls,
        name: str,
        place: Iterable[float],
        size: tuple[float, float],
        flag: int = ORDINARY,
        degrees: float = 0,
        pivot: float = 0.5,
    ) -> "Box":
        """The upright box around `place` (x, y, width, height), cut to an image of `size`.

        Args:
            degrees: A clockwise rotation.
            pivot: What it turns about: 0 is the top left corner and 0.5 the centre.
        """
        x, y, width, height = map(float, place)
        if not math.isfinite(sum(size)):
            raise ValueError("the image's size is not a finite number")
        xs = [x, x + width]
        ys = [y, y + height]
        if degrees and width and height:
            # Points are complex numbers here, so multiplying by 1j is a quarter turn.
            centre = complex(x + pivot * width, y + pivot * height)
            rotation = 1j ** (degrees / 90)
            corners = [complex(corner_x, corner_y) for corner_x in xs for corner_y in ys]
            rotated = [centre + (corner - centre) * rotation for corner in corners]
            xs = [corner.real for corner in rotated]
            ys = [corner.imag for corner in rotated]
        image_width, image_height = size
        return cls.around(name, [each / image_width for each in xs], [each / image_height for each in ys], flag)

    @property
    def is_degenerate(self) -> bool:
        return min(self.right - self.left, self.bottom - self.top) < _LEAST_SIDE


def _clip(coordinate: float) -> float:
    return min(max(coordinate, 0.0), 1.0)


class BoxRows:
    """Labels by id, shape (n, most boxes, 6): left, top, right, bottom, class, flag. Padding has class -1."""

    def __init__(self, images: Sequence[Sequence[Box]], classes: Sequence[str]) -> None:
        codes = {name: code for code, name in enumerate(classes)}
        self._counts = np.array([len(boxes) for boxes in images], int)
        self._starts = self._counts.cumsum() - self._counts
        self._most = int(self._counts.max(initial=1))
        rows = []
        for boxes in images:
            for box in boxes:
                rows.append((box.left, box.top, box.right, box.bottom, codes[box.name], box.flag))
        self._rows = np.array(rows, np.float32).reshape(-1, NUM_COLUMNS)
        self._classes = classes

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(ids), self._most, NUM_COLUMNS), np.float32)
        padded[..., CLASS] = PADDING
        counts = self._counts[ids]
        image_index = np.arange(len(ids)).repeat(counts)
        box_index = ragged_range(counts)
        padded[image_index, box_index] = self._rows[self._starts[ids].repeat(counts) + box_index]
        return padded

    def boxes(self, id: int) -> list[Box]:
        start = self._starts[id]
        rows = self._rows[start : start + self._counts[id]].tolist()
        return [
            Box(self._classes[int(code)], left, top, right, bottom, int(flag))
            for left, top, right, bottom, code, flag in rows
        ]


def usable(boxes: Sequence[Box], place: str) -> list[Box]:
    """Without the boxes that have no area inside the image."""
    if len(boxes) > MAX_BOXES:
        raise InputError(f"{place} has {len(boxes):,} boxes; the limit is {MAX_BOXES:,} per image")
    return [box for box in boxes if not box.is_degenerate]
