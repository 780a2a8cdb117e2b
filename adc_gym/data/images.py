"""Images from paths or encoded bytes, read only when asked for, and folders of them."""

import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from adc_gym.data.deep_images import deep_values, is_deep, to_8_bits, usual_levels, value_range
from adc_gym.data.tables import SPLIT_NAMES as SPLIT_NAMES
from adc_gym.data.tables import Table
from adc_gym.errors import InputError

MAX_IMAGES = 2_000_000
LARGEST_SMALL_SIDE = 64  # A CNN sees all of an image up to this size.
SUFFIXES = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # The EXIF values that swap width and height.
_16_TO_8_BITS = 65535 // 255
_IMAGES_FOR_LEVELS = 64
_IMAGES_FOR_SIZE = 15
_IMAGES_FOR_LARGE_SIZE = 100
_LARGE_QUANTILE = 0.9


def is_image_cell(cell: Any) -> bool:
    if isinstance(cell, dict):
        return "bytes" in cell
    if isinstance(cell, str | Path):
        return str(cell).strip().lower().endswith(SUFFIXES)
    return isinstance(cell, bytes | Image.Image)


def is_photograph_size(size: Sequence[float]) -> bool:
    """Whether an image with these two sides counts as a photograph, which by default gets a pretrained encoder."""
    return math.prod(size) > LARGEST_SMALL_SIDE**2


class ImageColumn:
    """A table's images. Each is upright, in RGB, and on white where it was transparent.

    Attributes:
        levels: The values of black and white in images of more than 8 bits; by default the whole 16-bit range.
    """

    levels: Sequence[float] | None = None

    def __init__(self, table: Table, name: str, levels: Sequence[float] | None = None) -> None:
        self.levels = levels
        self._table = Table(table.column(name).to_frame(), table.name, table.folder.absolute())
        self._name = name
        self._cells = self._table.frame[name].array

    def __len__(self) -> int:
        return len(self._cells)

    def name(self, row: int) -> str:
        """The path as the table gives it, or else the row's number."""
        cell = self._cells[row]
        cell = cell.get("path") if isinstance(cell, dict) else cell
        if isinstance(cell, str | Path):
            return str(cell).strip().replace("\\", "/")
        return str(self._table.frame.index[row])

    def check_files(self) -> None:
        """Report a missing file before any training starts."""
        for row in range(len(self)):
            source = self.source(row)
            if isinstance(source, io.BytesIO | Image.Image):
                return
            if not os.path.isfile(source):
                raise InputError(f"{self._table.place(self._name, row)}: there is no image {source}")

    def read(self, row: int, at_least: int | None = None) -> Image.Image:
        """`at_least` lets a large JPEG be decoded at a smaller size, which is much faster."""
        with self.open(row) as image:
            if self.levels and is_deep(image):
                return _to_rgb(to_8_bits(self._deep_values(row, image), self.levels))
            if at_least:
                image.draft(None, (2 * at_least, 2 * at_least))
            return _to_rgb(ImageOps.exif_transpose(image))

    def size(self, row: int) -> tuple[int, int]:
        with self.open(row) as image:
            return _upright_size(image)

    def find_levels(self) -> list[float] | None:
        """One pair for all images, so that a dark one stays darker. None if a sample has only 8-bit images."""
        extremes = []
        are_floats = False
        for row in np.random.default_rng(0).choice(len(self), min(len(self), _IMAGES_FOR_LEVELS), replace=False):
            with suppress(InputError), self.open(row) as image:  # A damaged image is reported when it is needed.
                if is_deep(image):
                    extremes += value_range(self._deep_values(row, image))
                    are_floats |= image.mode == "F"
        return usual_levels(min(extremes), max(extremes), are_floats=are_floats) if extremes else None

    def source(self, row: int) -> str | io.BytesIO | Image.Image:
        """The image's path, or the image itself if the table holds it."""
        cell = self._cells[row]
        if isinstance(cell, dict):  # As Hugging Face stores it.
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return io.BytesIO(cell)
        if isinstance(cell, Image.Image):
            return cell
        if not isinstance(cell, str | Path) or not str(cell).strip():
            raise InputError(f"{self._table.place(self._name, row)}: no image")
        return os.path.join(self._table.folder, str(cell).strip().replace("\\", "/"))

    @contextmanager
    def open(self, row: int) -> Iterator[Image.Image]:
        source = self.source(row)
        try:
            with ExitStack() as stack:
                # Given a path, Pillow before 13 garbles a rotated TIFF that is not compressed.
                file = stack.enter_context(Path(source).open("rb")) if isinstance(source, str) else source
                yield stack.enter_context(file.copy() if isinstance(file, Image.Image) else Image.open(file))
        except _UNREADABLE as error:
            place = source if isinstance(source, str) else self._table.place(self._name, row)
            raise InputError(f"{place}: not a readable image ({error})") from error

    def _deep_values(self, row: int, image: Image.Image) -> np.ndarray:
        with self.open(row) as again:
            return deep_values(image, again)


def typical_size(pool: Table, column: str) -> np.ndarray:
    """The median width and height of a few images."""
    return np.median(_sampled_sizes(pool, column, _IMAGES_FOR_SIZE), axis=0)


def large_size(pool: Table, column: str) -> tuple[int, int]:
    """The width and height that a tenth of the images exceed in area.

    Crops of photographs come in all sizes, so their median may be a thumbnail's. A stray large file does not count.
    """
    sizes = sorted(_sampled_sizes(pool, column, _IMAGES_FOR_LARGE_SIZE), key=math.prod)
    return sizes[int(_LARGE_QUANTILE * (len(sizes) - 1))]


def _sampled_sizes(pool: Table, column: str, count: int) -> list[tuple[int, int]]:
    images = ImageColumn(pool, column)
    sizes = []
    for row in np.unique(np.linspace(0, len(pool) - 1, count).astype(int)):
        with suppress(InputError):  # A damaged image is reported when it is needed.
            sizes.append(images.size(row))
    return sizes or [images.size(0)]


def image_column(kinds: Mapping[str, str]) -> str | None:
    """The name of the column of images, if there is one."""
    return next((name for name, kind in kinds.items() if kind == "image"), None)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values at 255.
        image = Image.fromarray((np.asarray(image) // _16_TO_8_BITS).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height as a viewer shows the image, without decoding it."""
    try:
        with Image.open(path) as image:
            return _upright_size(image)
    except _UNREADABLE as error:
        raise InputError(f"{path}: not a readable image ({error})") from error


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # The base class's method, since PNG's own decodes the pixels to look for a tag after them.
    turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
    return (image.height, image.width) if turned and image.format != "TIFF" else image.size


def is_image_folder(data: object) -> bool:
    """Any folder is one, unless it holds Parquet files and no images."""
    if not isinstance(data, str | Path) or not Path(data).expanduser().is_dir():
        return False
    has_shards = False
    for _, _, files in _walk(Path(data).expanduser()):
        if any(name.lower().endswith(SUFFIXES) for name in files):
            return True
        has_shards |= any(name.lower().endswith(".parquet") for name in files)
    return not has_shards


def list_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Sorted relative paths. Hidden files and other kinds of file are passed over."""
    paths: list[str] = []
    num_images = 0
    for folder, folders, files in _walk(root):
        is_campaign = "campaign.db" in files
        is_comparison = "settings.json" in files and "runs" in folders
        if folder != str(root) and (is_campaign or is_comparison):
            folders.clear()  # One of our own, with copies of the images.
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir"))]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        paths += [prefix + name for name in files if name.lower().endswith(suffixes) and name[0] != "."]
        num_images += sum(name.lower().endswith(SUFFIXES) for name in files)
        if num_images > MAX_IMAGES:
            raise InputError(f"{root} holds more than the limit of {MAX_IMAGES:,} images")
    return sorted(paths)


def _walk(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Like `os.walk`, but through links too. Each folder comes once, under its own name if it has one there."""
    seen = {str(parent) for parent in root.resolve().parents}
    starts = [str(root)]
    for start in starts:
        for folder, folders, files in os.walk(start):
            real = os.path.realpath(folder)
            if real in seen:
                folders.clear()
                continue
            seen.add(real)
            yield folder, folders, files
            starts += filter(os.path.islink, sorted(os.path.join(folder, name) for name in folders))


def list_images(root: Path) -> list[str]:
    paths = list_files(root, SUFFIXES)
    if not paths:
        raise InputError(f"{root} holds no images ({', '.join(SUFFIXES)})")
    return paths
