"""Images from paths or encoded bytes, read only when asked for, and folders of them."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageOps

from adc_gym.data.tables import SPLIT_NAMES, Table
from adc_gym.errors import InputError

MAX_IMAGES = 2_000_000
SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # The EXIF values that swap width and height.
_16_TO_8_BITS = 65535 // 255


def is_image_cell(cell: Any) -> bool:
    if isinstance(cell, dict):
        return "bytes" in cell
    if isinstance(cell, str | Path):
        return str(cell).strip().lower().endswith(SUFFIXES)
    return isinstance(cell, bytes | Image.Image)


class ImageColumn:
    """A table's images. Each is upright, in RGB, and on white where it was transparent."""

    def __init__(self, table: Table, name: str) -> None:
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
            if at_least:
                image.draft(None, (2 * at_least, 2 * at_least))
            return _to_rgb(ImageOps.exif_transpose(image))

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
            with source.copy() if isinstance(source, Image.Image) else Image.open(source) as image:
                yield image
        except _UNREADABLE as error:
            place = source if isinstance(source, str) else self._table.place(self._name, row)
            raise InputError(f"{place}: not a readable image ({error})") from error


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
            # The base class's method, since PNG's own decodes the pixels to look for a tag after them.
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
            return (image.height, image.width) if turned and image.format != "TIFF" else image.size
    except _UNREADABLE as error:
        raise InputError(f"{path}: not a readable image ({error})") from error


def list_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Sorted relative paths. Hidden files and other kinds of file are passed over."""
    paths: list[str] = []
    num_images = 0
    for folder, folders, files in os.walk(root, followlinks=True):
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


def list_images(root: Path) -> list[str]:
    paths = list_files(root, SUFFIXES)
    if not paths:
        raise InputError(f"{root} holds no images ({', '.join(SUFFIXES)})")
    return paths


def read_folder(root: Path) -> Table:
    """[split/][source/]class/file as a table of those columns and `image`, indexed by path."""
    paths = pd.Series(list_images(root), dtype="string[pyarrow]")
    depths = paths.str.count("/")
    depth = int(depths.mode().iloc[-1])
    if (depths != depth).any():
        odd = paths[depths != depth].iloc[0]
        usual = paths[depths == depth].iloc[0]
        raise InputError(f"{root / odd} lies at another depth than most images, such as {usual}; move it")
    parts = paths.str.split("/", expand=True).iloc[:, :depth]
    columns = []
    if depth > 1 and parts[0].str.lower().isin(SPLIT_NAMES).all():
        columns.append("split")
    levels_left = depth - len(columns)
    if levels_left not in (1, 2):
        raise InputError(f"{root / paths[0]}: lay the folder out as class/file or source/class/file")
    if levels_left == 2:
        columns.append("source")
    columns.append("label")
    frame = parts.set_axis(columns, axis=1).assign(image=paths)
    return Table(frame.set_axis(pd.Index(paths), axis=0), str(root), root)
