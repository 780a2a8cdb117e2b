"""One box, and the padded arrays in which models meet them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from adc_gym.data.ragged import ragged_range
from adc_gym.errors import InputError

MAX_BOXES = 2000  # Per image.
ORDINARY, DIFFICULT, CROWD = 0, 1, 2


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
        left, top, right, bottom = (min(max(each, 0.0), 1.0) for each in (min(xs), min(ys), max(xs), max(ys)))
        return cls(name.strip(), left, top, right, bottom, flag)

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
        xs, ys = [x, x + width], [y, y + height]
        if degrees and width and height:
            centre, turn = complex(x + pivot * width, y + pivot * height), 1j ** (degrees / 90)
            corners = [centre + (complex(a, b) - centre) * turn for a in xs for b in ys]
            xs, ys = [each.real for each in corners], [each.imag for each in corners]
        return cls.around(name, [each / size[0] for each in xs], [each / size[1] for each in ys], flag)

    @property
    def is_degenerate(self) -> bool:
        return min(self.right - self.left, self.bottom - self.top) < 1e-5


class BoxRows:
    """Labels by id, shape (n, most boxes, 6): left, top, right, bottom, class, flag. Padding has class -1."""

    def __init__(self, images: Sequence[Sequence[Box]], classes: Sequence[str]) -> None:
        codes = {name: code for code, name in enumerate(classes)}
        self._counts = np.array([len(boxes) for boxes in images], int)
        self._starts, self._most = self._counts.cumsum() - self._counts, int(self._counts.max(initial=1))
        rows = [(*box[1:5], codes[box.name], box.flag) for boxes in images for box in boxes]
        self._rows, self._classes = np.array(rows, np.float32).reshape(-1, 6), classes

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(ids), self._most, 6), np.float32)
        padded[..., 4] = -1
        counts = self._counts[ids]
        places = ragged_range(counts)
        padded[np.arange(len(ids)).repeat(counts), places] = self._rows[self._starts[ids].repeat(counts) + places]
        return padded

    def boxes(self, id: int) -> list[Box]:
        rows = self._rows[self._starts[id] :][: self._counts[id]].tolist()
        return [Box(self._classes[int(code)], a, b, c, d, int(flag)) for a, b, c, d, code, flag in rows]


def usable(boxes: Sequence[Box], place: str) -> list[Box]:
    """Without the boxes that have no area inside the image."""
    if len(boxes) > MAX_BOXES:
        raise InputError(f"{place} has {len(boxes):,} boxes; the limit is {MAX_BOXES:,} per image")
    return [box for box in boxes if not box.is_degenerate]
