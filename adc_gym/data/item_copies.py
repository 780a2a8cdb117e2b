"""Copies among items that have to be read to be compared: images, arrays and Datasets."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from tqdm import tqdm

from adc_gym.data.array_images import is_image
from adc_gym.data.copies import MOST_COINCIDING_COLUMNS, Column, beyond_chance, by_part, equal_rows, group_sizes
from adc_gym.data.images import ImageColumn
from adc_gym.data.near_copies import THUMBNAIL_SIDE, image_copies, near_images
from adc_gym.data.scaling import doubles
from adc_gym.data.split import Split, as_tensor
from adc_gym.errors import InputError

_LEAST_PROBED = 500
_PROBED_PER_ROOT = 6  # Among 6 √n of n items, copies of a tenth of them are seldom missed.
_VALUES_AT_ONCE = 2**22
_ALIKE_SHARE = 0.02  # In a sample of any real images a few look alike...
_MOST_ALIKE = 16  # ...up to about this many.
_DECODED_SIDE = 32
_BAR_AFTER_SECONDS = 3.0


class _Prints(NamedTuple):
    """For each item a digest of all of it, and a thumbnail if it is an image."""

    digests: list[bytes]
    thumbnails: list[np.ndarray]


def item_copies(sides: Sequence[Split]) -> tuple[np.ndarray, np.ndarray]:
    """Over the items of all sides, end to end: the grouping of equal inputs, and that of copies and near copies.

    All items are read only if a sample of them has copies, or if they are a narrow array.
    """
    num_items = sum(map(len, sides))
    columns = _columns(sides)
    if columns:
        equal = equal_rows(columns, num_items)
        return equal, beyond_chance(equal, columns)
    probe = [side.subset(_probed(len(side), num_items)) for side in sides]
    equal, thumbnails = _read(probe)
    if sum(map(len, probe)) < num_items:
        alike = equal if thumbnails is None else near_images(thumbnails, _classes(probe))
        usual = min(_ALIKE_SHARE * len(alike), _MOST_ALIKE)
        if group_sizes(equal).max() == 1 and (group_sizes(alike) > 1).sum() < usual:
            return np.arange(num_items), np.arange(num_items)
        equal, thumbnails = _read(sides)
    if thumbnails is None:
        return equal, beyond_chance(equal, None)
    classes = _classes(sides)
    cells = np.concatenate([side.sources for side in sides]) * (classes.max() + 1) + classes
    return equal, image_copies(equal, thumbnails, cells, classes)


def _classes(sides: Sequence[Split]) -> np.ndarray:
    """All 0 unless each item has one class."""
    labels = np.concatenate([side.labels[side.ids] for side in sides])
    return labels if labels.ndim == 1 and labels.dtype.kind == "i" else np.zeros(len(labels), np.int64)


def _probed(size: int, num_items: int) -> np.ndarray:
    """Random items, and after every fourth one the next, as the frames of a video follow each other."""
    count = max(_LEAST_PROBED, _PROBED_PER_ROOT * math.isqrt(num_items))
    chosen = np.random.default_rng(size).permutation(size)[:count]
    return np.union1d(chosen, (chosen[::4] + 1) % size)


def _columns(sides: Sequence[Split]) -> list[Column]:
    """Empty unless the items are the rows of narrow arrays, or few enough to be read into one."""
    if any(isinstance(side.inputs, ImageColumn) for side in sides):
        return []
    shapes = {side.first_input().shape[1:] for side in sides}
    if len(shapes) > 1 or len(shape := shapes.pop()) != 1 or shape[0] > MOST_COINCIDING_COLUMNS:
        return []
    in_memory = all(isinstance(side.inputs, np.ndarray | torch.Tensor) for side in sides)
    if not in_memory and sum(map(len, sides)) * shape[0] > _VALUES_AT_ONCE:
        return []
    arrays: list[Any] = [side.inputs if in_memory else side.inputs[side.ids] for side in sides]
    ids = [side.ids if in_memory else np.arange(len(side)) for side in sides]

    def column(index: int) -> Column:
        def values(rows: np.ndarray) -> np.ndarray:
            return np.concatenate(
                [doubles(array[own, index]) for array, own in zip(arrays, by_part(rows, ids), strict=True)]
            )

        return values

    return [column(index) for index in range(shape[0])]


def _read(sides: Sequence[Split]) -> tuple[np.ndarray, np.ndarray | None]:
    """The grouping of equal items, and their thumbnails if they are images."""
    digests = []
    thumbnails = []
    for side in sides:
        for prints in _of_files(side.inputs, side.ids) if isinstance(side.inputs, ImageColumn) else _of_tensors(side):
            digests += prints.digests
            thumbnails += prints.thumbnails
    equal = pd.factorize(np.array(digests, object))[0]
    return equal, np.stack(thumbnails) if len(thumbnails) == len(digests) > 1 else None


def _of_files(images: ImageColumn, rows: np.ndarray) -> Iterator[_Prints]:
    shape = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    for row in tqdm(
        rows.tolist(), "Looking for copies", unit="image", delay=_BAR_AFTER_SECONDS, leave=False, disable=None
    ):
        try:
            image = images.read(row, _DECODED_SIDE)
        except InputError:  # A damaged image is reported when it is needed. Until then noise stands in for it.
            image = Image.fromarray(np.random.default_rng(row).integers(256, size=(*shape, 3), dtype=np.uint8))
        thumbnail = np.asarray(image.resize(shape, Image.Resampling.BOX)).transpose(2, 0, 1)
        yield _Prints([_digest(image.tobytes())], [thumbnail.ravel()])


def _of_tensors(side: Split) -> Iterator[_Prints]:
    size = max(_VALUES_AT_ONCE // side.first_input().numel(), 1)
    for start in range(0, len(side), size):
        items = as_tensor(side.inputs[side.ids[start : start + size]]).cpu()
        thumbnails = []
        if is_image(items):
            small = F.adaptive_avg_pool2d(items.float().nan_to_num(), THUMBNAIL_SIDE)
            thumbnails = list(small.expand(-1, 3, -1, -1).flatten(1).numpy())
        yield _Prints([_digest(item.tobytes()) for item in items.numpy()], thumbnails)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]
