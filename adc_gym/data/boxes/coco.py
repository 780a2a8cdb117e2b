"""COCO JSON."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import Any

from adc_gym.data.boxes.box import CROWD, DIFFICULT, ORDINARY, Box
from adc_gym.data.boxes.files import Files, Reading, as_uploaded, key, lies_in, split_named
from adc_gym.data.images import upright_size
from adc_gym.data.parsing import parsing
from adc_gym.errors import InputError


def find(files: Files) -> list[str]:
    """COCO's own keypoint and caption files repeat its images, and a file named after an image is a sidecar."""
    documents = []
    for path in files.ending(".json"):
        if basename(path).startswith(("person_keypoints", "captions")) or files.beside(path):
            continue
        content = (files.root / path).read_bytes()
        if b'"images"' in content and b'"categories"' in content:
            documents.append(path)
    return documents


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
            found.add(image["path"], own, files.root / path)
            found.sizes[image["path"]] = image["size"]
            if split:
                found.splits[image["path"]] = split
    return found


def _subset(path: str) -> str:
    return splitext(basename(path))[0].removeprefix("instances_")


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
    categories = document["categories"]
    used = {str(annotation["category_id"]) for annotation in document.get("annotations") or []}
    parents = {each.get("supercategory") for each in categories if each.get("supercategory") != each["name"]}
    return [str(each["name"]).strip() for each in categories if str(each["id"]) in used or each["name"] not in parents]


def boxes_by_image(
    document: Mapping[str, Any], place: Path, images: list[dict[str, Any]], measure: Callable[[Any], tuple[int, int]]
) -> list[list[Box]]:
    """The boxes of each of `images`, which also get a `size`. `measure` gives it where the file does not."""
    with parsing(place, "COCO JSON"):
        names = {str(each["id"]): "" if each["name"] is None else str(each["name"]) for each in document["categories"]}
        entries: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
        if len(entries) < len(document["images"]):
            raise ValueError("two images have the same id")
        for entry in document.get("annotations") or []:
            for field, known in [("image_id", entries.keys()), ("category_id", names.keys())]:
                if str(entry[field]) not in known:
                    raise ValueError(f"annotation {entry.get('id')} has the unknown {field} {entry[field]!r}")
            entries[str(entry["image_id"])].append(entry)
    boxes = []
    for image in images:
        with parsing(f"{place}, image {image['file_name']!r},", "COCO JSON"):
            width = float(image.get("width") or 0)
            height = float(image.get("height") or 0)
            image["size"] = (width, height) if min(width, height) > 0 else measure(image)
            boxes.append([_box(entry, names, image["size"]) for entry in entries[str(image["id"])]])
    return boxes


def _box(entry: Mapping[str, Any], names: Mapping[str, str], size: tuple[float, float]) -> Box:
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
    if int(entry.get("iscrowd") or 0):
        flag = CROWD
    elif attributes.get("difficult") is True:
        flag = DIFFICULT
    else:
        flag = ORDINARY
    degrees = float(attributes.get("rotation", 0))
    return Box.from_pixels(names[str(entry["category_id"])], entry["bbox"], size, flag, degrees)
