"""YOLO text files, with class names in data.yaml, obj.names or classes.txt."""

from posixpath import basename, dirname

import yaml

from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.files import Files, Reading, key, lies_in, split_named
from adc_gym.data.cells import natural_order
from adc_gym.data.parsing import parsing
from adc_gym.errors import InputError

_LARGEST_SHARE = 3  # A coordinate beyond this is taken to be in pixels.


def find(files: Files) -> list[str]:
    """Label files. Text beside images counts only if there are class names, since it may be captions."""
    texts = [path for path in files.ending(".txt") if basename(path).lower() != "classes.txt"]
    apart = {path for path in texts if "labels" in dirname(path).lower().split("/")}
    if not apart and not _name_files(files):
        return []
    beside = {path for path in texts if files.beside(path)}
    folders = {dirname(path) for path in beside} - {""}
    labels = apart | beside | {path for path in texts if dirname(path) in folders}
    return sorted(path for path in labels if not basename(path).lower().startswith("readme"))


def read(files: Files, paths: list[str], description: str | None = None) -> Reading:
    found = Reading("YOLO")
    name_files = [description] if description else _name_files(files)
    names = {dirname(path): _names(files, path) for path in reversed(name_files)}
    found.classes = [name for each in names.values() for name in each.values()]
    for path in paths:
        image = files.owner(path)
        if not image:
            found.orphans.append(path)
            continue
        own_names = _nearest_names(names, dirname(path))
        with parsing(files.root / path, "a YOLO label file"):
            lines = enumerate(files.text(path).splitlines(), 1)
            boxes = [_box(line, number, own_names) for number, line in lines if line.strip()]
            found.add(image, boxes, files.root / path)
    if not names:
        found.classes = sorted({box.name for boxes in found.boxes.values() for box in boxes}, key=natural_order)
    for path in name_files:
        splits = _splits(files, path) if path.lower().endswith(("yaml", "yml")) else {}
        if splits:
            # Other images there, such as a trainer's plots, are no empty frames.
            strays = [image for image in files.images if lies_in(image, dirname(path)) and image not in found.boxes]
            found.splits = dict.fromkeys(strays, "unused") | found.splits | splits
    return found


def _nearest_names(names: dict[str, dict[int, str]], folder: str) -> dict[int, str] | None:
    """The class names in or above a folder, since exports put side by side may number their classes differently."""
    while folder and folder not in names:
        folder = dirname(folder)
    if names.get(folder):
        return names[folder]
    if len(names) == 1:
        return next(iter(names.values()))
    return None


def _box(line: str, number: int, names: dict[int, str] | None) -> Box:
    """A sixth number is a track or a confidence. More are a polygon, which gives the box around it."""
    try:
        code, *values = map(float, line.split())
    except ValueError as error:
        raise ValueError(f"line {number} ({line[:60]!r}) is not all numbers") from error
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        xs = [x - width / 2, x + width / 2]
        ys = [y - height / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:
        xs = values[::2]
        ys = values[1::2]
    else:
        raise ValueError(f"line {number} ({line[:60]!r}) should be: class, centre x, centre y, width, height")
    if max(*xs, *ys) > _LARGEST_SHARE:
        raise ValueError(f"line {number} ({line[:60]!r}) looks like pixels, not shares of the image")
    if code < 0 or not code.is_integer() or (names and code not in names):
        raise ValueError(f"line {number} has class {code:g}, but {len(names or [])} classes are named, from 0")
    return Box.around(names[int(code)] if names else str(int(code)), xs, ys)


def _name_files(files: Files) -> list[str]:
    described = [path for path in files.ending(".yaml", ".yml") if b"names" in (files.root / path).read_bytes()]
    plain = [path for path in files.ending(".txt") if basename(path).lower() == "classes.txt"]
    return described + files.ending(".names", ".labels") + plain


def _description(files: Files, path: str) -> dict:
    return yaml.load(files.text(path), yaml.BaseLoader)  # Keeps a class named `no` or `007` as it is written.


def _names(files: Files, path: str) -> dict[int, str]:
    with parsing(files.root / path, "a list of class names"):
        if path.lower().endswith((".yaml", ".yml")):
            names = _description(files, path)["names"]
        else:
            names = files.text(path).strip().splitlines()
        if isinstance(names, str):
            raise InputError(f"{files.root / path}: names must be a list, not {names!r}")
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(code): name.strip() for code, name in numbered}


def _splits(files: Files, path: str) -> dict[str, str]:
    """Each entry is a folder or a list of images. An image in two splits trains."""
    splits: dict[str, str] = {}
    with parsing(files.root / path, "a YOLO description"):
        entries = {name: value for name, value in _description(files, path).items() if split_named(name) and value}
        for name in sorted(entries, key=lambda each: split_named(each) == "train"):
            places = [entries[name]] if isinstance(entries[name], str) else entries[name]
            for place in places:
                if place.endswith(".txt"):
                    images = _images_in_list(files, dirname(path), place)
                else:
                    images = _images_in_folder(files, dirname(path), place)
                splits |= dict.fromkeys(images, str(split_named(name)))
    return splits


def _images_in_folder(files: Files, base: str, folder: str) -> list[str]:
    for ending in _endings(base, folder):
        start = key(ending)
        images = [path for path in files.images if key(path)[: len(start)] == start]
        if images:
            return images
    return []


def _images_in_list(files: Files, base: str, list_name: str) -> list[str]:
    wanted = {key(ending) for ending in _endings(base, list_name)}
    lists = [path for path in files.ending(".txt") if key(path) in wanted]
    if not lists:
        return []
    lines = [line.strip() for line in files.text(lists[0]).splitlines() if line.strip()]
    images = []
    for line in lines:
        image = files.exactly(*_endings(base, line))
        if image:
            images.append(image)
    if lines and not images:
        raise InputError(f"none of the images in {files.root / lists[0]} is there, such as {lines[0]}")
    return images


def _endings(base: str, path: str) -> list[str]:
    """Below `base`, the path and then ever less of it, since it may be that of another machine."""
    parts = key(path)
    return ["/".join([base, *parts[start:]]) for start in range(len(parts) or 1)]
