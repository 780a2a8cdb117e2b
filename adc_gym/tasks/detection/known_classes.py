"""Matching a task's classes by name with those that a pretrained detector knows."""

from collections.abc import Mapping, Sequence
from typing import Any

from adc_gym.tasks.models import Architecture

# Other names for COCO's classes: PASCAL VOC's, and common ones from other data sets.
_SYNONYMS = {
    "aeroplane": "airplane",
    "bike": "bicycle",
    "fridge": "refrigerator",
    "hairdryer": "hairdrier",
    "human": "person",
    "lorry": "truck",
    "mobilephone": "cellphone",
    "motorbike": "motorcycle",
    "pedestrian": "person",
    "people": "person",
    "sofa": "couch",
    "television": "tv",
    "tvmonitor": "tv",
}
# COCO numbered these classes and never labelled them. Detectors list them all the same, and cannot find them.
_NEVER_LABELLED = {
    12: "street sign",
    26: "hat",
    29: "shoe",
    30: "eye glasses",
    45: "plate",
    66: "mirror",
    68: "window",
    69: "desk",
    71: "door",
    83: "blender",
}
_PLURAL_ENDINGS = ("", "s", "es")


def match_classes(classes: Sequence[str], known: Mapping[int, str]) -> list[int | None]:
    """For each class, its number among the `known` ones, or None if it is new. Its own name goes before a synonym."""
    trained = {number: _plain(name) for number, name in known.items() if _NEVER_LABELLED.get(number) != name}
    by_synonym = {_usual(name): number for number, name in trained.items()}
    by_name = {name: number for number, name in trained.items()}
    numbers = by_synonym | by_name
    matches = []
    for name in map(_plain, classes):
        forms = [name.removesuffix(ending) for ending in _PLURAL_ENDINGS]
        forms += [_usual(form) for form in forms]
        matches.append(next((numbers[form] for form in forms if form and form in numbers), None))
    return matches


def class_notes(model: object, classes: Sequence[Any]) -> list[str]:
    """Lines that tell the user which classes a Hugging Face detector keeps. There are none for any other model."""
    arguments = model.arguments if isinstance(model, Architecture) else {}
    if "matches" not in arguments:
        return []
    known = {int(number): name for number, name in arguments["config"]["id2label"].items()}
    kept = []
    new = []
    for name, number in zip(classes, arguments["matches"], strict=True):
        if number is None:
            new.append(name)
        else:
            kept.append(name if _plain(name) == _plain(known[number]) else f"{name} (its {known[number]})")
    return [
        f"Classes that the detector knows already: {', '.join(kept) or 'none'}",
        f"Classes that it has to learn: {', '.join(new) or 'none'}",
    ]


def _plain(name: str) -> str:
    """Without case, spaces or punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def _usual(name: str) -> str:
    return _SYNONYMS.get(name, name)
