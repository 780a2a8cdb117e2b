"""COCO JSON."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import Any

from adc_gym.data.boxes import coco_tools
from adc_gym.data.boxes.box import CROWD, DIFFICULT, ORDINARY, Box
from adc_gym.data.boxes.files import Files, Reading, as_uploaded, key, lies_in, split_named
from adc_gym.data.images import upright_size
from adc_gym.data.parsing import parsing
from adc_gym.errors import InputError

# COCO has a file for each task on the same images. Of those that a folder holds, the first here is read.
_TASKS = ("instances", "panoptic", "stuff", "labels", "image_info")


def find(files: Files) -> list[str]:
    """COCO's own keypoint and caption files repeat its images, and a file named after an image is a sidecar."""
    documents = defaultdict(list)
    for path in files.ending(".json"):
        if basename(path).startswith(("person_keypoints", "captions")) or files.beside(path):
            continue
        content = (files.root / path).read_bytes()
        if b'"images"' in content and b'"categories"' in content:
            documents[_task(basename(path), content)].append(path)
    return documents[min(documents, key=_TASKS.index)] if documents else []


def _task(name: str, content: bytes) -> str:
    if b'"segments_info"' in content:
        return "panoptic"
    tasks = ("stuff",) if b'"bbox"' in content else _TASKS
    return next((task for task in tasks if name.startswith(f"{task}_")), "instances")


def read(files: Files, paths: list[str]) -> Reading:
    found = Reading("COCO")
    documents = {}
    for path in paths:
        with parsing(files.root / path, "COCO JSON"):
            document = json.loads((files.root / path).read_bytes())
            documents[path] = document
            if isinstance(document, list):
                raise ValueError("it is a list; from Label Studio, export COCO, YOLO or Pascal VOC")
            found.classes += class_names(document)
            for image in document["images"]:
                folder = dirname(path)
                name = image["file_name"]
                image["path"] = files.exactly(f"{folder}/{_subset(path)}/{name}", f"{folder}/{name}", name)
    taken = {image["path"] for each in documents.values() for image in each["images"]}
    for path, document in documents.items():
        if not any(image["path"] for image in document["images"]):
            _place_by_ending(files, path, document["images"], taken)
        found.orphans += [image["file_name"] for image in document["images"] if not image["path"]]
        placed = [image for image in document["images"] if image["path"]]
        boxes = boxes_by_image(
            document, files.root / path, placed, lambda each: upright_size(files.root / each["path"])
        )
        split = split_named(_subset(path))
        for image, own in zip(placed, boxes, strict=True):
            if image.get("is_repeat"):
                continue
            if image.get("is_disputed"):
                found.disputed.append(image["path"])
            found.add(image["path"], own, files.root / path)
            found.sizes[image["path"]] = image["size"]
            if split:
                found.splits[image["path"]] = split
    return found


def _subset(path: str) -> str:
    return re.sub(f"^({'|'.join(_TASKS)})_", "", splitext(basename(path))[0])


def _place_by_ending(files: Files, document: str, images: list[dict[str, Any]], taken: set[str]) -> None:
    """Exports name images by paths on the machine that made them. Only the document's own folder is searched."""
    home = dirname(document)
    split = split_named(_subset(document))

    def is_candidate(path: str) -> bool:
        if path in taken or not lies_in(path, home):
            return False
        folder_splits = {split_named(folder) for folder in key(path)[:-1]}
        return not split or folder_splits <= {split, None}

    for image in images:
        name = image["file_name"]
        for spelling in (name, as_uploaded(name)):
            candidates = [path for path in files.ending_like(spelling) if is_candidate(path)]
            if candidates:
                break
        if len(candidates) > 1:
            raise InputError(f"{name!r} in {files.root} may be {candidates[0]} or {candidates[1]}; give its folder")
        image["path"] = candidates[0] if candidates else None


def class_names(document: Mapping[str, Any]) -> list[str]:
    """Without the empty category that Roboflow puts above the others."""
    categories = coco_tools.object_categories(document)
    used = {str(entry["category_id"]) for entry in coco_tools.object_entries(document)}
    parents = {each.get("supercategory") for each in categories if each.get("supercategory") != each["name"]}
    return [str(each["name"]).strip() for each in categories if str(each["id"]) in used or each["name"] not in parents]


def boxes_by_image(
    document: Mapping[str, Any], place: Path, images: list[dict[str, Any]], measure: Callable[[Any], tuple[int, int]]
) -> list[list[Box]]:
    """The boxes of each of `images`, which also get a `size`. `measure` gives an image's true size when upright."""
    with parsing(place, "COCO JSON"):
        names = {str(each["id"]): "" if each["name"] is None else str(each["name"]) for each in document["categories"]}
        entries = _entries_by_image(document, names)
        is_label_studios = coco_tools.is_label_studios(document)
        masks_are_objects = coco_tools.marks_masks_as_crowds(document)
    boxes = []
    for image in images:
        with parsing(f"{place}, image {image['file_name']!r},", "COCO JSON"):
            stated = (float(image.get("width") or 0), float(image.get("height") or 0))
            if min(stated) <= 0:
                stated = measure(image)
            # Label Studio states the size before the EXIF rotation. It scales polygons to that size, but not boxes.
            is_turned = is_label_studios and measure(image) == stated[::-1]
            image["size"] = stated[::-1] if is_turned else stated
            own = []
            for entry in entries[str(image["id"])]:
                size = stated if entry.get("segmentation") else image["size"]
                own.append(_box(entry, names[str(entry["category_id"])], size, masks_are_objects))
            boxes.append(own)
    return _newest_answers(images, boxes) if is_label_studios else boxes


def _entries_by_image(document: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, list[Any]]:
    entries: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
    if len(entries) < len(document["images"]):
        raise ValueError("two images have the same id")
    for entry in coco_tools.object_entries(document):
        for field, known in [("image_id", entries.keys()), ("category_id", names.keys())]:
            if str(entry[field]) not in known:
                raise ValueError(f"annotation {entry.get('id')} has the unknown {field} {entry[field]!r}")
        entries[str(entry["image_id"])].append(entry)
    return entries


def _newest_answers(images: list[dict[str, Any]], boxes: list[list[Box]]) -> list[list[Box]]:
    """Label Studio lists an image once for each labeller, newest first, and also where nobody has looked at it.

    Every listing gets the newest answer that has boxes. The first is marked `is_disputed`, and the rest `is_repeat`.
    """
    listings = defaultdict(list)
    for index, image in enumerate(images):
        listings[image["file_name"]].append(index)
    newest = {}
    for name, (first, *others) in listings.items():
        answers = [boxes[index] for index in (first, *others)]
        newest[name] = next(filter(None, answers), [])
        images[first]["is_disputed"] = any(answer != newest[name] for answer in answers)
        for index in others:
            images[index]["is_repeat"] = True
    return [newest[image["file_name"]] for image in images]


def _box(entry: Mapping[str, Any], name: str, size: tuple[float, float], masks_are_objects: bool) -> Box:
    attributes = coco_tools.attributes(entry)
    is_mask = coco_tools.is_mask(entry)
    if int(entry.get("iscrowd") or 0) and not (is_mask and masks_are_objects):
        flag = CROWD
    elif attributes.get("difficult") is True:
        flag = DIFFICULT
    else:
        flag = ORDINARY
    degrees = 0 if is_mask else float(attributes.get("rotation", 0))  # A mask has been rotated already.
    return Box.from_pixels(name, entry["bbox"], size, flag, degrees)
