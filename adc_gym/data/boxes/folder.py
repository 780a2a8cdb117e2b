"""A folder or file of detection data, whatever its format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from adc_gym.data.boxes import coco, voc, yolo
from adc_gym.data.boxes.box import Box, usable
from adc_gym.data.boxes.files import Files, Reading, key, split_named
from adc_gym.data.cells import natural_order
from adc_gym.data.images import upright_size
from adc_gym.data.tables import Table
from adc_gym.errors import InputError

MAX_JSON_BYTES = 2**30
_SIZES_CHECKED = 2000


@dataclass(frozen=True)
class Annotated:
    """Images and their boxes.

    Attributes:
        table: The columns `image` and `split`, indexed by path.
        boxes: For each row; None where no label speaks of the image.
    """

    format: str
    table: Table
    boxes: list[list[Box] | None]
    classes: list[str]
    notes: list[str]


def read_boxes(data: str | Path, *, required: bool = False) -> Annotated | None:
    """None if `data` is not detection data. With `required`, any folder of images is, without labels."""
    path = Path(data).expanduser()
    is_annotation_file = path.suffix.lower() in (".json", ".yaml", ".yml") and path.is_file()
    if not is_annotation_file and not path.is_dir():
        if required:
            raise InputError(f"detection data is a folder, a COCO .json or a YOLO .yaml file, and {path} is none")
        return None
    if is_annotation_file:
        files, found = _read_file(path.absolute())
    else:
        files = Files(path)
        found = _read_folder(files)
    if found.format == "unlabelled" and not required:
        return None
    if len(files.images) == len(found.unlisted) or (found.orphans and not found.boxes):
        wanted = f", such as the one for {found.orphans[0]}" if found.orphans else ""
        raise InputError(f"the images are missing from {files.root}{wanted}")
    _check_orientation(files.root, found)
    return _gathered(files, found)


def _check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is over the limit of 1 GB for annotation files; split it")


def _read_file(path: Path) -> tuple[Files, Reading]:
    _check_file_size(path)
    if path.suffix.lower() != ".json":
        return yolo.read_described(path)
    files = Files(path.parent.parent if path.parent.name.lower() == "annotations" else path.parent)
    return files, coco.read(files, [path.relative_to(files.root).as_posix()])


def _read_folder(files: Files) -> Reading:
    """Exports often hold the same labels in two formats, and then the first counts."""
    for path in files.ending(".json"):
        _check_file_size(files.root / path)
    formats = []
    for reader in (coco, voc, yolo):
        paths = reader.find(files)
        if paths:
            formats.append((reader, paths))
    if not formats:
        for path in files.ending("annotations.xml"):
            if b"<box " in (files.root / path).read_bytes():
                raise InputError(f"{files.root / path} is CVAT's own format; export COCO, YOLO or PASCAL VOC")
        return Reading("unlabelled")
    reader, paths = formats[0]
    found = reader.read(files, paths)
    for _, paths in formats[1:]:
        images = {files.beside(path) for path in paths} - {None}
        if images and images.isdisjoint(found.boxes):
            raise InputError(f"{files.root} mixes {found.format} with another format ({paths[0]}); export all alike")
    return found


def _check_orientation(root: Path, found: Reading) -> None:
    stride = len(found.sizes) // _SIZES_CHECKED + 1
    for image, (width, height) in list(found.sizes.items())[::stride]:
        if width != height and upright_size(root / image) == (height, width):
            raise InputError(
                f"{root / image} is {height:g} x {width:g} when turned upright by its EXIF tag, but its label states "
                f"{width:g} x {height:g}. If the boxes were drawn on the upright image, swap the label's width and "
                "height; if on the image lying on its side, remove the tag"
            )


def _split_of_folder(image: str) -> str:
    for folder in key(image)[:-1]:
        split = split_named(folder)
        if split:
            return split
    return "train"


def _gathered(files: Files, found: Reading) -> Annotated:
    kept = {image: usable(boxes, str(files.root / image)) for image, boxes in found.boxes.items()}
    notes = []
    cut = [image for image in kept if len(kept[image]) < len(found.boxes[image])]
    if cut:
        count = sum(len(found.boxes[image]) - len(kept[image]) for image in cut)
        notes.append(f"Left out: {count} boxes with no area inside their image, first in {cut[0]}")
    if found.orphans:
        notes.append(f"Left out: {len(found.orphans)} labels whose image is missing, first {found.orphans[0]}")
    if found.unlisted:
        notes.append(
            f"Left out: {len(found.unlisted)} labelled images that no split lists, first {min(found.unlisted)}"
        )
    if found.disputed:
        notes.append(
            f"Labellers disagree on {len(found.disputed)} images, first {found.disputed[0]}; the newest counts"
        )
    images = [image for image in files.images if image not in found.unlisted]
    seen = sorted({box.name for boxes in kept.values() for box in boxes}, key=natural_order)
    splits = [found.splits.get(image) or _split_of_folder(image) for image in images]
    frame = pd.DataFrame({"image": images, "split": splits}, index=images)
    boxes = [kept.get(image) for image in images]
    classes = list(dict.fromkeys(found.classes + seen))
    return Annotated(found.format, Table(frame, str(files.root), files.root), boxes, classes, notes)


def labelled_rows(data: Annotated) -> tuple[np.ndarray, list[str]]:
    """Which images have a known answer, and notes on the rest. YOLO tools write no file for an empty frame."""
    frame = data.table.frame
    missing = np.array([boxes is None for boxes in data.boxes])
    unused = (frame["split"] == "unused").to_numpy()
    labelled_splits = frame["split"][~missing].unique()  # A split without any label file was never labelled.
    empty = missing & ~unused & frame["split"].isin(labelled_splits).to_numpy() & (data.format == "YOLO")
    rows_by_note = {
        "Taken as empty: {} images without a label": empty,
        "Left out: {} images without a label": missing & ~empty,
        "Left out: {} images that no list in ImageSets/Main names": unused & ~missing,
    }
    notes = []
    for text, rows in rows_by_note.items():
        if rows.any():
            notes.append(f"{text.format(rows.sum())}, first {frame.index[rows.argmax()]}")
    return (~missing | empty) & ~unused, notes
