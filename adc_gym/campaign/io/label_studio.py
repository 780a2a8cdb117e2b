"""Label Studio's tasks, labelling config and annotations."""

import math
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.labels import SKIP, Classes
from adc_gym.data.boxes.box import Box
from adc_gym.errors import InputError

IMAGES = "images"  # Label Studio serves only folders strictly below its document root.
# For each kind of campaign: the tag that takes the answer, the tag of a class in it, and the former's attributes.
_CONTROLS = {
    "classification": ("Choices", "Choice", {"choice": "single", "required": "true"}),
    "detection": ("RectangleLabels", "Label", {"canRotate": "false"}),
    "regression": ("Number", "", {"required": "true", "step": "any"}),
}


def image_url(name: str) -> str:
    return f"/data/local-files/?d={quote(f'{IMAGES}/{name}')}"


def config(setup: Setup) -> bytes:
    for name in setup.classes:
        if name.startswith("$"):
            raise InputError(f"Label Studio would read the class {name!r} as a variable; label this campaign by CSV")
    view = ElementTree.Element("View")
    shown = "image" if setup.image_column else "text"
    ElementTree.SubElement(view, shown.capitalize(), name=shown, value=f"${shown}")
    control, option, attributes = _CONTROLS[setup.kind]
    element = ElementTree.SubElement(view, control, {"name": "label", "toName": shown, **attributes})
    for name in setup.classes:
        ElementTree.SubElement(element, option, value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode").encode()


def labels(
    task: Mapping[str, Any], kind: str, classes: Classes, place: str, measure: Callable[[], tuple[int, int]]
) -> list[Any]:
    """Each annotation's label, ground truth and the newest first. Without any, `SKIP` or None."""
    annotations = task.get("annotations") or task.get("completions") or []
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    done.sort(key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or each.get("created_at") or ""))
    values = [_label(each["result"], kind, classes, place, measure) for each in reversed(done)]
    given = [value for value in values if value is not None]
    if given:
        return given
    was_skipped = len(done) < len(annotations)
    return [SKIP if was_skipped else None]


def _label(results: list[Any], kind: str, classes: Classes, place: str, measure: Callable[[], tuple[int, int]]) -> Any:
    values = [each["value"] for each in results if "value" in each]
    if kind == "detection":
        return classes.boxes(_boxes(results, place, measure), place)
    if kind == "regression":
        found: list[Any] = [float(value["number"]) for value in values if "number" in value]
        if not all(map(math.isfinite, found)):
            raise InputError(f"{place}: the label is not a finite number")
    else:
        found = [classes.require(name, place) for value in values for name in value.get("choices", [])]
    if len(found) > 1 or (values and not found):
        raise InputError(f"{place} has {len(found)} answers of the kind that {kind} needs; use our labelling config")
    return found[0] if found else None


def _boxes(results: list[Any], place: str, measure: Callable[[], tuple[int, int]]) -> list[Box]:
    """Results with one id describe one region. Coordinates are percentages, and rotation is about the corner."""
    regions: dict[Any, dict[str, Any]] = {}
    for index, each in enumerate(results):
        regions.setdefault(each.get("id", index), {}).update(each | each.get("value", {}))
    boxes = []
    for region in regions.values():
        names = region.get("rectanglelabels") or ("width" in region and region.get("labels"))
        if names:
            boxes.append(_box(names[0], region, measure))
        elif "width" in region or "points" in region or "rle" in region:
            raise InputError(f"{place} has a region that is not a rectangle with a class")
    if results and not boxes:
        raise InputError(
            f"{place} has answers but no boxes; use our labelling config, or submit an empty image as it is"
        )
    return boxes


def _box(name: str, region: Mapping[str, Any], measure: Callable[[], tuple[int, int]]) -> Box:
    size = (region["original_width"], region["original_height"]) if region.get("original_width") else measure()
    width, height = size
    pixels = [
        region["x"] / 100 * width,
        region["y"] / 100 * height,
        region["width"] / 100 * width,
        region["height"] / 100 * height,
    ]
    return Box.from_pixels(name, pixels, size, degrees=region.get("rotation") or 0, pivot=0)
