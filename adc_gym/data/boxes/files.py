"""The files of an export, and which image a label speaks of."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname, splitext
from urllib.parse import unquote

from adc_gym.data.boxes.box import Box
from adc_gym.data.images import SPLIT_NAMES, SUFFIXES, list_files
from adc_gym.errors import InputError

_LAYOUT = {"", ".", "..", "annotations", "images", "jpegimages", "labels"}
_LISTED_SUFFIXES = (*SUFFIXES, ".json", ".labels", ".names", ".txt", ".xml", ".yaml", ".yml")


@dataclass
class Reading:
    """What a reader found. Images go by their path below the root.

    Attributes:
        boxes: Of each labelled image.
        classes: Those that the files declare, in their order.
        splits: `train`, `validation`, `test` or `unused`, where the files say more than the folder names.
        sizes: The width and height that the files state.
        orphans: Labels whose image is missing.
        unlisted: Labelled images that are no part of the data set, since none of its splits has them.
        disputed: Images that several people labelled differently.
    """

    format: str
    boxes: dict[str, list[Box]] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, tuple[float, float]] = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)
    unlisted: set[str] = field(default_factory=set)
    disputed: list[str] = field(default_factory=list)

    def add(self, image: str, boxes: list[Box], label: Path) -> None:
        if image in self.boxes:
            raise InputError(f"{label} labels {image} a second time; remove one label, or pass one annotation file")
        self.boxes[image] = boxes


def key(path: str) -> tuple[str, ...]:
    """A path without the folders that only say what kind of file it is, which an image and its label share."""
    return tuple(part for part in path.replace("\\", "/").split("/") if part.lower() not in _LAYOUT)


def lies_in(path: str, folder: str) -> bool:
    """Whether a path is below a folder, going by their keys."""
    start = key(folder)
    return key(path)[: len(start)] == start


def swap_folder(path: str, old: str, new: str) -> str:
    """With the last folder of the name `old` replaced, which is how YOLO finds an image's label."""
    before, found, after = f"/{path}/".rpartition(f"/{old}/")
    return f"{before}/{new}/{after}"[1:-1] if found else path


def split_named(name: str) -> str | None:
    """The split in a name such as `valid`, `train2017` or `obj_Train_data`. A camera may be called `pool` or `dev`."""
    match = re.fullmatch(r"(?:obj_)?(?!pool|dev)([a-z]+)(?:20\d\d|_data)?", name.lower())
    return SPLIT_NAMES.get(match[1]) if match else None


def as_uploaded(name: str) -> str:
    """A file's name without what Label Studio adds: the address of local files, or the prefix of an upload."""
    path = unquote(name.partition("?d=")[2]) or name.replace("\\", "/")
    bare = re.sub(r"^[0-9a-f]{8}(-|__)", "", basename(path))
    return path if bare == basename(path) else bare


class Files:
    """Everything below a root, or below `only` some of its folders, by relative path."""

    def __init__(self, root: Path, only: Collection[Path] = ()) -> None:
        self.root = root
        paths = set()
        for folder in only or [root]:
            prefix = "".join(f"{part}/" for part in folder.relative_to(root).parts)
            paths |= {prefix + path for path in list_files(folder, _LISTED_SUFFIXES)}
        self.all = sorted(paths)
        # A panoptic file keeps its masks in a folder of its own name.
        masks = {splitext(basename(path))[0] for path in self.ending(".json") if basename(path).startswith("panoptic")}
        self.images = [
            path for path in self.ending(*SUFFIXES) if not (path.endswith(".png") and basename(dirname(path)) in masks)
        ]
        self._real_folders: dict[str, str] = {}

    def ending(self, *suffixes: str) -> list[str]:
        return [path for path in self.all if path.lower().endswith(suffixes)]

    def text(self, path: str) -> str:
        return (self.root / path).read_text("utf-8-sig")

    def beside(self, label: str) -> str | None:
        """The image with the name of a label file."""
        return _only(self._by_stem.get(key(splitext(label)[0]), []), self.root / label)

    def owner(self, label: str) -> str | None:
        """That image, or for a label in no folder of its own, the only one of its name anywhere."""
        image = self.beside(label)
        if not image:  # Its folder of images may be a link, which is listed under the name of its target.
            image = _only(self._with_real_stem(swap_folder(label, "labels", "images")), self.root / label)
        if image or len(key(label)) > 1:
            return image
        stem = splitext(basename(as_uploaded(label)))[0]
        return _only(self._by_bare_stem.get(stem, []), self.root / label)

    def exactly(self, *guesses: str) -> str | None:
        """The image at the first of these paths that has one."""
        for guess in guesses:
            images = self._by_key.get(key(guess))
            if images:
                return _only(images, self.root / guesses[0])
        return None

    def ending_like(self, name: str) -> list[str]:
        """The images whose path ends with this one, or the reverse."""
        parts = key(name)
        named = self._by_name.get(parts[-1], []) if parts else []
        return [path for path in named if _end_alike(key(path), parts)]

    def images_at(self, place: Path) -> list[str]:
        """The image at an absolute path, or those below it, under whichever name links have them listed."""
        if not place.is_dir():
            return [image for image in self._with_real_stem(place.as_posix()) if basename(image) == place.name]
        inside = tuple(os.path.join(path, "") for path in (place, place.resolve()))
        folders = {
            folder
            for folder in set(map(dirname, self.images))
            for path in (os.path.abspath(self.root / folder), self._real_folder(folder))
            if os.path.join(path, "").startswith(inside)
        }
        return [image for image in self.images if dirname(image) in folders]

    def _real_folder(self, folder: str) -> str:
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(self.root / folder)
        return self._real_folders[folder]

    def _real_stem(self, path: str) -> tuple[str, str]:
        return self._real_folder(dirname(path)), splitext(basename(path))[0]

    def _with_real_stem(self, path: str) -> list[str]:
        return self._by_real_stem.get(self._real_stem(path), [])

    @cached_property
    def _by_real_stem(self) -> dict[object, list[str]]:
        return self._grouped([self._real_stem(path) for path in self.images])

    @cached_property
    def _by_stem(self) -> dict[object, list[str]]:
        return self._grouped([key(splitext(path)[0]) for path in self.images])

    @cached_property
    def _by_bare_stem(self) -> dict[object, list[str]]:
        return self._grouped([splitext(basename(path))[0] for path in self.images])

    @cached_property
    def _by_key(self) -> dict[object, list[str]]:
        return self._grouped([key(path) for path in self.images])

    @cached_property
    def _by_name(self) -> dict[object, list[str]]:
        return self._grouped([basename(path) for path in self.images])

    def _grouped(self, keys: list) -> dict[object, list[str]]:
        groups = defaultdict(list)
        for each, path in zip(keys, self.images, strict=True):
            groups[each].append(path)
        return groups


def _end_alike(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Whether the shorter is the end of the longer."""
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))


def _only(images: list[str], label: Path) -> str | None:
    if len(images) > 1:
        raise InputError(f"{label} may belong to {images[0]} or to {images[1]}; rename or remove one")
    return images[0] if images else None
