"""Which tool wrote a COCO document, and which of its entries are objects. Each tool bends the format its own way."""

from collections.abc import Mapping
from typing import Any

_DATUMARO_INFO = dict.fromkeys(["contributor", "date_created", "description", "url", "version", "year"], "")
_SUPERVISION_SUPERCATEGORY = "common-objects"


def is_label_studios(document: Mapping[str, Any]) -> bool:
    info = document.get("info")
    return isinstance(info, dict) and info.get("contributor") == "Label Studio"


def marks_masks_as_crowds(document: Mapping[str, Any]) -> bool:
    """Whether `iscrowd` only says that a shape is stored as a mask, as with CVAT, its Datumaro and supervision.

    It does whatever the tool if there would be nothing but crowds.
    """
    entries = document.get("annotations") or []
    return (
        document.get("info") == _DATUMARO_INFO
        or any("occluded" in attributes(entry) for entry in entries)  # CVAT gives this to every shape.
        or any(each.get("supercategory") == _SUPERVISION_SUPERCATEGORY for each in document["categories"])
        or all(int(entry.get("iscrowd") or 0) for entry in entries)
    )


def is_mask(entry: Mapping[str, Any]) -> bool:
    return isinstance(entry.get("segmentation"), dict)


def attributes(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    return entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}


def object_categories(document: Mapping[str, Any]) -> list[Any]:
    return [each for each in document["categories"] if _is_object(each, document)]


def object_entries(document: Mapping[str, Any]) -> list[Any]:
    """One entry for each object. A panoptic file has one for each image instead, which lists its segments."""
    others = {str(each["id"]) for each in document["categories"] if not _is_object(each, document)}
    entries = []
    for entry in document.get("annotations") or []:
        if "segments_info" in entry:
            entries += [segment | {"image_id": entry["image_id"]} for segment in entry["segments_info"]]
        else:
            entries.append(entry)
    return [entry for entry in entries if str(entry["category_id"]) not in others]


def _is_object(category: Mapping[str, Any], document: Mapping[str, Any]) -> bool:
    """Panoptic files also have stuff, such as sky, and Label Studio makes up a class for all keypoints.

    Datumaro calls every class stuff, so that mark counts only beside a class of things.
    """
    if is_label_studios(document):
        return "keypoints" not in category
    return bool(category.get("isthing", True)) or not any(each.get("isthing") for each in document["categories"])
