"""A picture of an observation."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

# In pixels.
_WIDTH = 640
_MARGIN = 8
_HEADING_TOP = 6
_TITLES_TOP = 28
_ROWS_TOP = 48
_ROW_HEIGHT = 24
_THIN_ROW_HEIGHT = 12
_LOSS_LEFT = 130
_SPENT_LEFT = 390
_BAR_LENGTH = 180
_VALUE_GAP = 4

_BAR_THICKNESS = 0.6  # As a share of the row.
_MOST_FULL_ROWS = 30
_MOST_NAME_LETTERS = 20


def draw_frame(names: Sequence[str], observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """A row per source with bars for its loss and its spending, as uint8 of shape (H, W, 3)."""
    row_height = _ROW_HEIGHT if len(names) <= _MOST_FULL_ROWS else _THIN_ROW_HEIGHT
    image = Image.new("RGB", (_WIDTH, _ROWS_TOP + row_height * len(names) + _MARGIN), "white")
    canvas = ImageDraw.Draw(image)
    spent = observation["spent"]
    heading = f"{spent.sum():.0%} of the budget spent, {observation['remaining'][0]:.0%} of the steps left"
    canvas.text((_MARGIN, _HEADING_TOP), heading, fill="black")
    tops = [_ROWS_TOP + row_height * row for row in range(len(names))]
    for name, top in zip(names, tops, strict=True):
        canvas.text((_MARGIN, top), name[:_MOST_NAME_LETTERS], fill="black")

    def draw_bars(title: str, values: np.ndarray, *, left: int, style: str, colour: str) -> None:
        canvas.text((left, _TITLES_TOP), title, fill="black")
        lengths = _BAR_LENGTH * np.maximum(values, 0) / max(values.max(), 1e-9)
        for value, length, top in zip(values, lengths, tops, strict=True):
            canvas.rectangle((left, top, left + length, top + row_height * _BAR_THICKNESS), fill=colour)
            canvas.text((left + length + _VALUE_GAP, top), format(value, style), fill="black")

    draw_bars("loss", observation["loss"], left=_LOSS_LEFT, style=".3g", colour="#d55e00")
    draw_bars("share of the budget", spent, left=_SPENT_LEFT, style=".1%", colour="#0072b2")
    return np.array(image)
