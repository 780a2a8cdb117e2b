"""A picture of an observation."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

_WIDTH, _TOP, _BAR = 640, 48, 180


def draw_frame(names: Sequence[str], observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """A row per source with bars for its loss and its spending, as uint8 of shape (H, W, 3)."""
    row = 24 if len(names) <= 30 else 12
    image = Image.new("RGB", (_WIDTH, _TOP + row * len(names) + 8), "white")
    canvas = ImageDraw.Draw(image)
    spent, loss = observation["spent"], observation["loss"]
    heading = f"{spent.sum():.0%} of the budget spent, {observation['remaining'][0]:.0%} of the steps left"
    canvas.text((8, 6), heading, fill="black")
    tops = [_TOP + row * k for k in range(len(names))]
    for name, top in zip(names, tops, strict=True):
        canvas.text((8, top), name[:20], fill="black")
    for left, title, values, style, colour in [
        (130, "loss", loss, ".3g", "#d55e00"),
        (390, "share of the budget", spent, ".1%", "#0072b2"),
    ]:
        canvas.text((left, 28), title, fill="black")
        lengths = _BAR * np.maximum(values, 0) / max(values.max(), 1e-9)
        for value, length, top in zip(values, lengths, tops, strict=True):
            canvas.rectangle((left, top, left + length, top + row * 0.6), fill=colour)
            canvas.text((left + length + 4, top), format(value, style), fill="black")
    return np.array(image)
