"""Images with more than 8 bits to a value: reading all of their bits, and bringing them to 8 on one scale."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

_USUAL_BITS = (8, 10, 12, 14, 16)
_OVERSHOOT = 0.1  # Resampling and noise take floats a little past 0 and 1.
_LARGEST_16_BIT = 65535
_NUM_COLOURS = 3
# Pillow's names for how a file lays out 16-bit colour. The last letter is the byte order: big, little or native.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|[RGBA]|LA);16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_GREY_WITH_ALPHA = "LA;16B"


def is_deep(image: Image.Image) -> bool:
    """For an image that has just been opened. Once it is decoded, colour has only 8 bits."""
    tiles = _tiles(image)
    return _is_deep_grey(image) or (bool(tiles) and bool(_DEEP_COLOUR.fullmatch(_layout(tiles[0]))))


def deep_values(image: Any, again: Any) -> np.ndarray:
    """The upright values of a deep image, of shape (height, width), or with 3 or 4 channels after that.

    Pillow keeps only the high byte of a 16-bit colour. Decoding it `again`, which is the same file opened a second
    time, in the other byte order gives the low byte.
    """
    if _is_deep_grey(image):
        return _upright(image)
    image.tile = _tiles(image)
    if _layout(image.tile[0]) == _GREY_WITH_ALPHA:  # It has no other order, but its four bytes can be read as RGBA.
        again.tile = [_with_layout(tile, "RGBA") for tile in image.tile]
        low_bytes = _upright(again)[..., [1, 1, 1, 3]]
    else:
        again.tile = [_with_layout(tile, _in_other_order(_layout(tile))) for tile in image.tile]
        low_bytes = _upright(again)
    return 256 * _upright(image).astype(np.uint16) + low_bytes


def value_range(values: np.ndarray) -> list[float]:
    """The lowest and the highest value, without those of alpha and without infinite ones."""
    shades = values[..., :_NUM_COLOURS] if values.ndim == 3 else values
    finite = np.nan_to_num(shades, posinf=0, neginf=0)
    return [float(finite.min()), float(finite.max())]


def usual_levels(low: float, high: float, *, are_floats: bool) -> list[float]:
    """The values of black and white for images whose values lie between `low` and `high`."""
    if are_floats:
        is_unit = low >= -_OVERSHOOT and 0.5 <= high <= 1 + _OVERSHOOT
        return [0.0, 1.0] if is_unit or low == high else [min(low, 0.0), high]
    white = next((2.0**bits - 1 for bits in _USUAL_BITS if high < 2**bits), high)
    return [min(low, 0.0), white]


def to_8_bits(values: np.ndarray, levels: Sequence[float]) -> Image.Image:
    """`levels` are the values of black and white."""
    shades = np.interp(np.nan_to_num(values), levels, [0, 255])
    has_alpha = values.ndim == 3 and values.shape[2] > _NUM_COLOURS
    if has_alpha and values[..., -1].max() > levels[1]:  # Alpha may fill all 16 bits though the colours do not.
        shades[..., -1] = np.interp(values[..., -1], [0, _LARGEST_16_BIT], [0, 255])
    return Image.fromarray(shades.round().astype(np.uint8))


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _upright(image: Image.Image) -> np.ndarray:
    return np.asarray(ImageOps.exif_transpose(image))


def _tiles(image: Image.Image) -> list[Any]:
    """Pillow's plan for decoding a file. That of a 16-bit PPM is put in the form that other formats have."""
    tiles = getattr(image, "tile", [])
    if tiles and tiles[0].codec_name == "ppm" and tiles[0].args == ("RGB", _LARGEST_16_BIT):
        return [tiles[0]._replace(codec_name="raw", args="RGB;16B")]
    return tiles


def _layout(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _with_layout(tile: Any, layout: str) -> Any:
    return tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)


def _in_other_order(layout: str) -> str:
    return layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]]
