"""Loads our COCO and YOLO exports in pycocotools, supervision and Datumaro, and compares what they find.

The images are made up to be awkward: namesakes in two source folders, an empty frame, EXIF rotations and rare formats.
A reader that is not installed is reported and passed over; `pip install pycocotools supervision datumaro` gets all.
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.export import FORMATS, LabelledImage, export_boxes

CLASSES = ["bus", "no", "vélo", "unseen"]
SPLITS = ("train", "val")
SIZE = (100, 50)
QUARTER_TURN = 6  # As an EXIF orientation.
SHADE_STEP = 20  # Each image has a grey of its own, by which it is known whatever its file is called.
# Each name with its number of boxes.
NAMES = {
    "north/0.jpg": 2,
    "south/0.jpg": 1,
    "south/0.png": 3,
    "south/gate/café 1.v2.JPG": 1,
    "north/empty.png": 0,
    "north/turned.jpg": 2,
    "north/turned.tif": 1,
    "south/web.jfif": 1,
    "south/old.gif": 1,
}


class Found(NamedTuple):
    """An image as a reader gives it. Each box is a class name, left, top, right and bottom, in pixels."""

    split: str
    pixels: np.ndarray
    boxes: list[tuple]


def made_up_images(folder: Path) -> list[LabelledImage]:
    images = []
    for number, (name, num_boxes) in enumerate(NAMES.items()):
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        shade = (number * SHADE_STEP,) * 3
        if "turned" in name:
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = QUARTER_TURN
            Image.new("RGB", SIZE[::-1], shade).save(file, exif=exif)
        else:
            Image.new("RGB", SIZE, shade).save(file)
        boxes = [Box(CLASSES[code], code / 10, number / 20, 0.5 + code / 10, 1) for code in range(num_boxes)]
        images += [LabelledImage(file, name, name.split("/")[0], split, boxes) for split in SPLITS]
    return images


def pycocotools_images(folder: Path, format: str) -> Iterator[Found]:
    """Also scores the boxes against themselves, which needs more fields than loading does."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    for split in SPLITS:
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(folder / f"annotations/instances_{split}.json")
            fields = ("image_id", "category_id", "bbox")
            detections = [{name: entry[name] for name in fields} | {"score": 1} for entry in truth.anns.values()]
            evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        if not np.isclose(evaluation.stats[0], 1):
            raise SystemExit(f"pycocotools gives the true boxes an mAP of {evaluation.stats[0]}")
        for id, entry in truth.imgs.items():
            boxes = []
            for annotation in truth.imgToAnns[id]:
                x, y, width, height = annotation["bbox"]
                boxes.append((truth.cats[annotation["category_id"]]["name"], x, y, x + width, y + height))
            with Image.open(folder / "images" / split / entry["file_name"]) as image:  # As torchvision opens it.
                yield Found(split, np.asarray(image.convert("RGB")), boxes)


def supervision_images(folder: Path, format: str) -> Iterator[Found]:
    from supervision import DetectionDataset

    for split in SPLITS:
        images = f"{folder}/images/{split}"
        if format == "coco":
            data = DetectionDataset.from_coco(images, f"{folder}/annotations/instances_{split}.json")
        else:
            data = DetectionDataset.from_yolo(images, f"{folder}/labels/{split}", f"{folder}/data.yaml")
        for _, pixels, detections in data:
            yield Found(split, pixels, [(data.classes[code], *box) for box, _, _, code, *_ in detections])


def datumaro_images(folder: Path, format: str) -> Iterator[Found]:
    from datumaro import AnnotationType, Dataset

    data = Dataset.import_from(str(folder), {"coco": "coco_instances", "yolo": "yolo"}[format])
    classes = data.categories()[AnnotationType.label]
    for item in data:
        yield Found(item.subset, item.media.data, [(classes[box.label].name, *box.points) for box in item.annotations])


READERS: dict[str, tuple[Callable[[Path, str], Iterator[Found]], tuple[str, ...]]] = {
    "pycocotools": (pycocotools_images, ("coco",)),
    "supervision": (supervision_images, FORMATS),
    "datumaro": (datumaro_images, FORMATS),
}


def summary(image: Found) -> tuple:
    height, width = image.pixels.shape[:2]
    boxes = sorted((name, *(round(float(each), 1) for each in corners)) for name, *corners in image.boxes)
    return image.split, round(image.pixels.mean() / SHADE_STEP), (width, height), tuple(boxes)


def expected_summary(image: LabelledImage) -> tuple:
    width, height = SIZE
    pixels = np.full((height, width), list(NAMES).index(image.name) * SHADE_STEP)
    boxes = [
        (box.name, box.left * width, box.top * height, box.right * width, box.bottom * height) for box in image.boxes
    ]
    return summary(Found(image.split, pixels, boxes))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readers", nargs="+", choices=READERS, default=list(READERS))
    readers = parser.parse_args(arguments).readers
    with tempfile.TemporaryDirectory() as scratch:
        images = made_up_images(Path(scratch, "images"))
        expected = sorted(map(expected_summary, images))
        for format in FORMATS:
            export_boxes(images, CLASSES, Path(scratch, format), format)
        for name in readers:
            if not find_spec(name):
                print(f"{name}: not installed")
                continue
            read, formats = READERS[name]
            for format in formats:
                found = sorted(map(summary, read(Path(scratch, format), format)))
                if found != expected:
                    differences = sorted(set(found) ^ set(expected))
                    raise SystemExit(f"{name}, {format}: {len(found)} of {len(expected)} images, with {differences}")
                print(f"{name}, {format}: {len(found)} images and {sum(len(each[-1]) for each in found)} boxes agree")


if __name__ == "__main__":
    main()
