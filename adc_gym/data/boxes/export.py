"""Writing labelled images for other trainers."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd
import yaml
from PIL import ExifTags, Image, ImageOps

from adc_gym.data.boxes.box import CROWD, DIFFICULT, Box
from adc_gym.data.boxes.files import key, split_named
from adc_gym.data.boxes.sources import EXPORTED_SOURCES
from adc_gym.data.images import upright_size
from adc_gym.errors import InputError, require_choice
from adc_gym.spreadsheet import to_csv

FORMATS = ("coco", "yolo")
_LOSSY_SUFFIXES = (".jpeg", ".jpg", ".webp")
_PORTABLE_SUFFIXES = (*_LOSSY_SUFFIXES, ".bmp", ".png", ".tif", ".tiff")  # Other images are saved as PNG.
_PORTABLE_MODES = {"CMYK": "RGB", "I": "I;16"}  # In place of those that PNG lacks.
_QUALITY = 95
_TURNED_ORIENTATIONS = range(2, 9)  # The EXIF values that rotate or mirror an image.


class LabelledImage(NamedTuple):
    file: Path
    name: str
    source: str
    split: str  # `train` or `val`.
    boxes: Sequence[Box]


def export_boxes(images: Sequence[LabelledImage], classes: Sequence[str], folder: Path, format: str) -> None:
    """Copies of the images in images/SPLIT/, their labels, and sources.csv. The folder appears whole or not at all."""
    require_choice("format", format, FORMATS)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty; choose a new folder")
    partial = folder.absolute().with_name(f".{folder.absolute().name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    images = _renamed(images, flat=format == "yolo")
    for image in images:
        _copy(image.file, _with_folder(partial / "images" / image.split / image.name))
    if format == "coco":
        _write_coco(images, classes, partial)
    else:
        _write_yolo(images, classes, partial)
    sources = [(f"{image.split}/{image.name}", image.source) for image in images]
    (partial / EXPORTED_SOURCES).write_bytes(to_csv(pd.DataFrame(sources, columns=["image", "source"])))
    partial.replace(folder)


def _renamed(images: Sequence[LabelledImage], *, flat: bool) -> list[LabelledImage]:
    """Without the old layout's folders. Names stay distinct without their suffix, by which readers go.

    Args:
        flat: Without any folders, into which YOLO's readers do not all look. Namesakes get theirs as a prefix.
    """
    names = []
    for image in images:
        *folders, file = key(image.name)
        name = PurePosixPath(*[folder for folder in folders if not split_named(folder)], file)
        names.append(name if name.suffix.lower() in _PORTABLE_SUFFIXES else name.with_suffix(".png"))
    if flat:
        counts = Counter(name.stem.lower() for name in set(names))
        names = [PurePosixPath("_".join(name.parts) if counts[name.stem.lower()] > 1 else name.name) for name in names]
    taken: set[tuple[str, str]] = set()
    renamed = []
    for image, name in zip(images, names, strict=True):
        while (image.split, _stem(name)) in taken:
            name = name.with_stem(f"{name.stem}-{len(taken)}")
        taken.add((image.split, _stem(name)))
        renamed.append(image._replace(name=str(name)))
    return renamed


def _copy(file: Path, target: Path) -> None:
    """Readers differ on whether they obey an EXIF rotation, so an image that has one is saved upright."""
    try:
        with file.open("rb") as content, Image.open(content) as image:
            is_upright = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) not in _TURNED_ORIENTATIONS
            if is_upright and file.suffix.lower() == target.suffix.lower():
                shutil.copyfile(file, target)
                return
            upright = ImageOps.exif_transpose(image)
            upright = upright.convert(_PORTABLE_MODES.get(upright.mode, upright.mode))
            options: dict[str, Any] = {"quality": _QUALITY} if target.suffix.lower() in _LOSSY_SUFFIXES else {}
            upright.save(target, **options)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} could not be exported ({error})") from error


def _stem(name: PurePosixPath) -> str:
    return str(name.with_suffix("")).lower()


def _with_folder(path: Path) -> Path:
    """The same path, once its folder exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_coco(images: Sequence[LabelledImage], classes: Sequence[str], folder: Path) -> None:
    codes = {name: code for code, name in enumerate(classes, 1)}
    for split in {image.split for image in images}:
        entries: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        members = [image for image in images if image.split == split]
        for number, image in enumerate(members, 1):
            width, height = upright_size(image.file)
            entries.append({"id": number, "file_name": image.name, "width": width, "height": height})
            for box in image.boxes:
                box_width = (box.right - box.left) * width
                box_height = (box.bottom - box.top) * height
                bbox = [box.left * width, box.top * height, box_width, box_height]
                annotation = {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": codes[box.name],
                    "bbox": [round(value, 3) for value in bbox],
                    "segmentation": [],  # CVAT requires the field.
                    "area": round(box_width * box_height, 3),
                    "iscrowd": int(box.flag == CROWD),
                    "attributes": {"difficult": box.flag == DIFFICULT},
                }
                annotations.append(annotation)
        categories = [{"id": code, "name": name, "supercategory": ""} for name, code in codes.items()]
        document = {"info": {}, "licenses": [], "images": entries, "annotations": annotations, "categories": categories}
        _with_folder(folder / f"annotations/instances_{split}.json").write_text(json.dumps(document))


def _write_yolo(images: Sequence[LabelledImage], classes: Sequence[str], folder: Path) -> None:
    """The format cannot mark a crowd, so those boxes are left out."""
    codes = {name: code for code, name in enumerate(classes)}
    for image in images:
        lines = [_yolo_line(box, codes[box.name]) for box in image.boxes if box.flag != CROWD]
        _with_folder(folder / "labels" / image.split / image.name).with_suffix(".txt").write_text("".join(lines))
    tested = "val" if any(image.split == "val" for image in images) else "train"
    description = {"train": "images/train", "val": f"images/{tested}", "names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False))


def _yolo_line(box: Box, code: int) -> str:
    centre_x = (box.left + box.right) / 2
    centre_y = (box.top + box.bottom) / 2
    width = box.right - box.left
    height = box.bottom - box.top
    return f"{code} {centre_x:.6f} {centre_y:.6f} {width:.6f} {height:.6f}\n"
