"""Writing labelled images for other trainers."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd
import yaml

from adc_gym.data.boxes.box import CROWD, DIFFICULT, Box
from adc_gym.data.boxes.files import key, split_named
from adc_gym.data.images import upright_size
from adc_gym.errors import InputError, require_choice
from adc_gym.spreadsheet import to_csv

FORMATS = ("coco", "yolo")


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
    images = _renamed(images)
    for image in images:
        shutil.copyfile(image.file, _made(partial / "images" / image.split / image.name))
    (_write_coco if format == "coco" else _write_yolo)(images, classes, partial)
    sources = [(f"{image.split}/{image.name}", image.source) for image in images]
    (partial / "sources.csv").write_bytes(to_csv(pd.DataFrame(sources, columns=["image", "source"])))
    partial.replace(folder)


def _renamed(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Without the old layout's folders. Names stay distinct without their suffix, as YOLO needs."""
    taken: set[tuple[str, str]] = set()
    renamed = []
    for image in images:
        *folders, file = key(image.name)
        name = PurePosixPath(*(part for part in folders if not split_named(part)), file)
        while (stem := (image.split, str(name.with_suffix("")).lower())) in taken:
            name = name.with_stem(f"{name.stem}-{len(taken)}")
        taken.add(stem)
        renamed.append(image._replace(name=str(name)))
    return renamed


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_coco(images: Sequence[LabelledImage], classes: Sequence[str], folder: Path) -> None:
    codes = {name: code for code, name in enumerate(classes, 1)}
    for split in {image.split for image in images}:
        entries: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for number, image in enumerate((image for image in images if image.split == split), 1):
            width, height = upright_size(image.file)
            entries.append({"id": number, "file_name": image.name, "width": width, "height": height})
            for name, left, top, right, bottom, flag in image.boxes:
                place = [left * width, top * height, (right - left) * width, (bottom - top) * height]
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": number, "category_id": codes[name]}
                    | {"bbox": [round(each, 3) for each in place], "area": round(place[2] * place[3], 3)}
                    | {"iscrowd": int(flag == CROWD), "attributes": {"difficult": flag == DIFFICULT}}
                )
        categories = [{"id": code, "name": name} for name, code in codes.items()]
        document = {"info": {}, "images": entries, "annotations": annotations, "categories": categories}
        _made(folder / f"annotations/instances_{split}.json").write_text(json.dumps(document))


def _write_yolo(images: Sequence[LabelledImage], classes: Sequence[str], folder: Path) -> None:
    """The format cannot mark a crowd, so those boxes are left out."""
    codes = {name: code for code, name in enumerate(classes)}
    for image in images:
        lines = [
            f"{codes[name]} {(left + right) / 2:.6f} {(top + bottom) / 2:.6f} {right - left:.6f} {bottom - top:.6f}\n"
            for name, left, top, right, bottom, flag in image.boxes
            if flag != CROWD
        ]
        _made(folder / "labels" / image.split / image.name).with_suffix(".txt").write_text("".join(lines))
    tested = "val" if any(image.split == "val" for image in images) else "train"
    description = {"train": "images/train", "val": f"images/{tested}", "names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
