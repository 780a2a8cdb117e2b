"""Images that come as arrays or from a Dataset, for a pretrained backbone."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from adc_gym.data.images import ImageColumn
from adc_gym.data.split import as_tensor
from adc_gym.errors import InputError

MOST_CHANNELS = 4  # A longer axis is a side of the image.


def is_image(inputs: Tensor) -> bool:
    """Batches of shape (n, 1 or 3, H, W) count as images."""
    return inputs.ndim == 4 and inputs.shape[1] in (1, 3)


def are_pixels(inputs: Tensor) -> bool:
    """Whether they are bytes, or floats in [0, 1]."""
    if not inputs.is_floating_point():
        return inputs.dtype == torch.uint8
    return bool(inputs.min() >= 0 and inputs.max() <= 1)


class ArrayImages(ImageColumn):
    """Rows of shape (1 or 3, H, W), read as a table's images are."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def source(self, row: int) -> Image.Image:
        pixels = as_tensor(self._rows[np.array([row])])[0]
        if not are_pixels(pixels):
            raise InputError(f"image {row} is neither bytes nor floats in [0, 1], as a pretrained backbone needs")
        if pixels.is_floating_point():
            pixels = (255 * pixels).round().byte()
        return Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).cpu().numpy())

    def open(self, row: int) -> AbstractContextManager[Image.Image]:  # type: ignore[override]
        return nullcontext(self.source(row))
