"""Label Studio's tasks, labelling config and annotations."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.labels import SKIP, Classes
from adc_gym.data.boxes.box import Box
from adc_gym.errors import InputError
from adc_gym.spreadsheet import printable

IMAGES = "images"  # Label Studio serves only folders strictly below its document root.
CONTROL = "label"  # The name of the question that we ask. A config may have others.
# For each kind of campaign: the tag that takes the answer, the tag of a class in it, and the former's attributes.
_CONTROLS = {
    "classification": ("Choices", "Choice", {"choice": "single", "required": "true"}),
    "multi-label": ("Choices", "Choice", {"choice": "multiple"}),
    "detection": ("RectangleLabels", "Label", {"canRotate": "false"}),
    "regression": ("Number", "", {"required": "true", "step": "any"}),
}


class Annotation(NamedTuple):
    """`label` is `SKIP` for a skipped task, and None if nothing was chosen."""

    label: Any
    labeller: str
    time: str
    is_ground_truth: bool


def image_url(name: str) -> str:
    return f"/data/local-files/?d={quote(f'{IMAGES}/{name}')}"


def config(setup: Setup) -> bytes:
    for name in setup.classes:
        if name.startswith("$"):
            raise InputError(f"Label Studio would read the class {name!r} as a variable; label this campaign by CSV")
    view = ElementTree.Element("View")
    shown = _shown(setup)
    ElementTree.SubElement(view, shown.capitalize(), name=shown, value=f"${shown}")
    control, option, attributes = _CONTROLS[setup.kind]
    element = ElementTree.SubElement(view, control, {"name": CONTROL, "toName": shown, **attributes})
    for name in setup.classes:
        ElementTree.SubElement(element, option, value=printable(name))
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode").encode()


def is_our_config(content: bytes, setup: Setup) -> bool:
    """Whether it is `config` as we wrote it, now or when the campaign had fewer classes."""
    num_classes = content.count(b"<Choice ") + content.count(b"<Label ")
    return content == config(replace(setup, classes=setup.classes[:num_classes]))


def asks_our_question(content: bytes, setup: Setup) -> bool:
    """Whether an edited config still takes our tasks and offers every class."""
    try:
        view = ElementTree.fromstring(content)
    except ElementTree.ParseError:
        return False
    control = view.find(f".//{_CONTROLS[setup.kind][0]}[@name='{CONTROL}'][@toName='{_shown(setup)}']")
    return control is not None and {option.get("value") for option in control} >= set(map(printable, setup.classes))


def _shown(setup: Setup) -> str:
    return "image" if setup.image_column else "text"


def prediction(setup: Setup, label: Any) -> dict[str, Any]:
    """A label as one of a task's `predictions`."""
    if setup.kind == "detection":
        values = [_rectangle(box) for box in label]
    elif setup.kind == "multi-label":
        values = [{"choices": list(map(printable, label))}] if label else []
    else:
        values = [{"number": label} if setup.kind == "regression" else {"choices": [printable(label)]}]
    control = {"from_name": CONTROL, "to_name": _shown(setup), "type": _CONTROLS[setup.kind][0].lower()}
    results = [{"id": f"suggestion{number}", **control, "value": value} for number, value in enumerate(values)]
    return {"model_version": "adc-gym", "result": results}


def _rectangle(box: Box) -> dict[str, Any]:
    shares = {"x": box.left, "y": box.top, "width": box.right - box.left, "height": box.bottom - box.top}
    percentages = {name: 100 * share for name, share in shares.items()}
    return {**percentages, "rotation": 0, "rectanglelabels": [printable(box.name)]}


def questions(tasks: Sequence[Any]) -> set[str | None]:
    """The names of the controls that were answered."""
    results = (result for task in tasks for each in _annotations(task) for result in each.get("result") or [])
    return {result.get("from_name") for result in results if "value" in result}


def annotations(
    task: Mapping[str, Any],
    kind: str,
    classes: Classes,
    place: str,
    measure: Callable[[], tuple[int, int]],
    *,
    only_ours: bool,
) -> list[Annotation]:
    """What people submitted; drafts and predictions do not count. `only_ours` passes over other questions."""
    found = []
    for each in _annotations(task):
        label = SKIP
        if not (each.get("was_cancelled") or each.get("skipped")):
            results = [result for result in each["result"] if not only_ours or _is_ours(result, kind)]
            label = _label(results, kind, classes, place, measure)
        time = str(each.get("updated_at") or each.get("created_at") or "")
        found.append(Annotation(label, _labeller(each.get("completed_by")), time, bool(each.get("ground_truth"))))
    return found


def _annotations(task: Mapping[str, Any]) -> list[Any]:
    return task.get("annotations") or task.get("completions") or []


def _is_ours(result: Mapping[str, Any], kind: str) -> bool:
    """A region may be drawn with one control and named with another."""
    is_region = kind == "detection" and not {"width", "points", "rle"}.isdisjoint(result.get("value", {}))
    return is_region or result.get("from_name") == CONTROL


def _labeller(user: Any) -> str:
    """Exports give a user's number, or a record with an address."""
    if isinstance(user, dict):
        user = user.get("email") or user.get("id")
    return f"user {user}" if isinstance(user, int) else str(user or "")


def _label(results: list[Any], kind: str, classes: Classes, place: str, measure: Callable[[], tuple[int, int]]) -> Any:
    values = [each["value"] for each in results if "value" in each]
    if kind == "detection":
        return classes.boxes(_boxes(results, place, measure), place)
    if kind == "multi-label":  # A task that is submitted without a choice has none of the classes.
        if not all("choices" in value for value in values):
            raise InputError(f"{place} has answers that are no choices; use our labelling config")
        return classes.several([name for value in values for name in value["choices"]], place)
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
