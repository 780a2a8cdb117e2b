"""What a YOLO data set says of itself: its folder, its classes, and where the images of each split are."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from adc_gym.data.boxes.files import Files, key, split_named
from adc_gym.data.parsing import parsing
from adc_gym.data.roles import MAX_CLASSES
from adc_gym.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Description:
    """A data.yaml, or a plain list of class names with the lists of images beside it.

    Attributes:
        folder: The data set's root.
        names: By class number.
        is_named: False if only the number of classes is stated, and `names` are the numbers.
        num_keypoint_values: How many numbers follow each box in a pose data set.
        places: Folders and images with their split. Where two overlap, the later one counts.
    """

    folder: Path
    names: dict[int, str]
    places: list[tuple[Path, str]]
    is_named: bool = True
    num_keypoint_values: int = 0


def find_descriptions(files: Files) -> list[str]:
    """In order of precedence."""
    yamls = [path for path in files.ending(*YAML_SUFFIXES) if _describes_data(files.root / path)]
    yamls.sort(key=lambda path: Path(path).stem != "data")
    plain = [path for path in files.ending(".txt") if Path(path).name.lower() == "classes.txt"]
    return yamls + files.ending(".names", ".labels") + plain


def _describes_data(file: Path) -> bool:
    """The description of a network has `nc` as well."""
    if not re.search(rb"\b(names|nc)\b", file.read_bytes()):
        return False
    try:
        content = _load(file)
    except (ValueError, yaml.YAMLError):
        return True  # It is reported if there turn out to be labels.
    return isinstance(content, dict) and ("names" in content or "nc" in content) and "backbone" not in content


def _load(file: Path) -> Any:
    return yaml.load(file.read_text("utf-8-sig"), yaml.BaseLoader)  # Keeps a class named `no` or `007` as written.


def read_description(file: Path, within: Path | None = None) -> Description:
    """With `within`, nothing outside that folder is taken to be part of the data set."""
    file = _absolute(file)
    finder = _Finder(within)
    if file.suffix.lower() not in YAML_SUFFIXES:
        with parsing(file, "a list of class names"):
            names = dict(enumerate(name.strip() for name in file.read_text("utf-8-sig").strip().splitlines()))
        return Description(file.parent, names, _places_beside(file, finder))
    with parsing(file, "a YOLO description"):
        content = _load(file)
        if not isinstance(content, dict):
            raise KeyError("names")
        entries = _entries(content)
        folder = _root(file, content.get("path") or "", [place for place, _ in entries], finder)
        places = _places(folder, entries, finder)
        if entries and not places:
            stated = os.path.join(content.get("path") or "", entries[-1][0])
            raise InputError(f"the images are missing that {file} places in {stated}; correct its `path`")
        num_keypoints, num_dimensions = map(int, content.get("kpt_shape") or (0, 0))
        return Description(folder, _names(content), places, bool(content.get("names")), num_keypoints * num_dimensions)


def _names(content: dict[str, Any]) -> dict[int, str]:
    if not content.get("names") and "nc" in content:
        num_classes = int(content["nc"])
        if not 0 < num_classes <= MAX_CLASSES:
            raise ValueError(f"nc must be from 1 to {MAX_CLASSES:,}, not {num_classes}")
        return {code: str(code) for code in range(num_classes)}
    names = content["names"]
    if isinstance(names, str):
        raise ValueError(f"names must be a list, not {names!r}")
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(code): name.strip() for code, name in numbered}


def _entries(content: dict[str, Any]) -> list[tuple[str, str]]:
    """The stated folders and lists with their split, those of `train` last: an image in two splits trains."""
    entries = []
    for name, value in content.items():
        split = split_named(name)
        if split and value not in ("", "null", "~"):
            entries += [(place, split) for place in ([value] if isinstance(value, str) else value)]
        elif value == f"{name}.txt" and name != "minival":  # CVAT lets a subset have any name.
            entries.append((value, "train"))
    return sorted(entries, key=lambda entry: entry[1] == "train")


class _Finder:
    """Finds paths that may have been written on another machine, or before the data set was moved."""

    def __init__(self, within: Path | None) -> None:
        self._bounds = [_absolute(within), within.resolve()] if within else []

    def first(self, candidates: Iterable[Path]) -> Path | None:
        for path in filter(os.path.exists, map(_absolute, candidates)):
            if not self._bounds or any(path.is_relative_to(bound) for bound in self._bounds):
                return path
        return None

    def place(self, folder: Path, stated: str) -> Path | None:
        """Roboflow writes `../train/images` for a folder beside the description."""
        path = _as_path(stated)
        endings = (folder / ending for ending in _endings(path) if key(ending.as_posix()))
        return self.first([folder / path.as_posix().removeprefix("../"), folder / path, *endings])

    def listed_images(self, folder: Path, list_file: Path) -> list[Path]:
        def candidates(line: Path) -> Iterator[Path]:
            yield list_file.parent / line
            yield folder / line
            yield from (base / ending for ending in _endings(line) for base in (list_file.parent, folder))
            yield line
            yield from (folder / "images" / ending for ending in _endings(line))

        images = [self.first(candidates(_as_path(line))) for line in _lines(list_file)]
        return [image for image in images if image]


def _absolute(path: Path) -> Path:
    """Without `..`, but with its links, since labels lie beside the link to a folder of images."""
    return Path(os.path.abspath(path))


def _as_path(stated: str) -> Path:
    return Path(os.path.expanduser(stated.strip().replace("\\", "/")))


def _endings(path: Path) -> list[Path]:
    """The path, and then ever less of it."""
    parts = [part for part in path.parts if part not in (path.anchor, "..")]
    return [Path(*parts[start:]) for start in range(len(parts))]


def _lines(list_file: Path) -> list[str]:
    with parsing(list_file, "a list of images"):
        return [line.strip() for line in list_file.read_text("utf-8-sig").splitlines() if line.strip()]


def _root(file: Path, stated: str, places: list[str], finder: _Finder) -> Path:
    """Trainers take a relative `path` from their own folders, so those that are usual are tried in turn."""
    home = file.parent
    if not stated:
        return home
    path = _as_path(stated)
    candidates = [home / path, path, home / "datasets" / path, home.parent / path, home.parent / "datasets" / path]
    candidates += [home / ending for ending in _endings(path)]
    for folder in [*candidates, home]:
        if finder.first(folder / _as_path(place) for place in places):
            return _absolute(folder)
    return finder.first(candidates) or home


def _places(folder: Path, entries: list[tuple[str, str]], finder: _Finder) -> list[tuple[Path, str]]:
    places = []
    for stated, split in entries:
        place = finder.place(folder, stated)
        if place and place.suffix.lower() == ".txt":
            images = finder.listed_images(folder, place)
            lines = _lines(place)
            if lines and not images:
                raise InputError(f"none of the images in {place} is there, such as {lines[0]}")
            places += [(image, split) for image in images]
        elif place:
            places.append((place, split))
    lost = {split for _, split in entries} - {split for _, split in places}
    return _usual_places(folder, lost) + places


def _usual_places(folder: Path, splits: set[str]) -> list[tuple[Path, str]]:
    """For splits that are not where the description says, as after `valid` was renamed to `val`."""
    places = []
    for path in sorted([*folder.glob("*/"), *folder.glob("images/*/")]):
        split = split_named(path.name)
        if split in splits:
            places.append((path, str(split)))
    if "train" in splits and all(split != "train" for _, split in places) and (folder / "images").is_dir():
        places.insert(0, (folder / "images", "train"))
    return places


def _places_beside(names_file: Path, finder: _Finder) -> list[tuple[Path, str]]:
    """Darknet's train.txt and the like. CVAT writes such a list, and a folder, for a subset of any name."""
    folder = names_file.parent
    places = []
    for list_file in sorted(folder.glob("*.txt")):
        split = split_named(list_file.stem)
        if split or (folder / f"obj_{list_file.stem}_data").is_dir():
            places += [(image, split or "train") for image in finder.listed_images(folder, list_file)]
    return sorted(places, key=lambda place: place[1] == "train")
