"""YOLO text files, with class names in data.yaml, obj.names or classes.txt."""

from posixpath import basename, dirname

import yaml

from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.files import Files, Reading, key, split_named
from adc_gym.data.cells import natural_order
from adc_gym.data.parsing import parsing
from adc_gym.errors import InputError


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
    found, name_files = Reading("YOLO"), [description] if description else _name_files(files)
    names = {dirname(path): _names(files, path) for path in reversed(name_files)}
    found.classes = [name for each in names.values() for name in each.values()]
    for path in paths:
        if not (image := files.owner(path)):
            found.orphans.append(path)
            continue
        folder = dirname(path)
        while folder and folder not in names:  # Exports put side by side may number their classes differently.
            folder = dirname(folder)
        own = names.get(folder) or (next(iter(names.values())) if len(names) == 1 else None)
        with parsing(files.root / path, "a YOLO label file"):
            lines = enumerate(files.text(path).splitlines(), 1)
            found.add(image, [_box(line, number, own) for number, line in lines if line.strip()], files.root / path)
    if not names:
        found.classes = sorted({box.name for boxes in found.boxes.values() for box in boxes}, key=natural_order)
    for path in name_files:
        if path.lower().endswith(("yaml", "yml")) and (splits := _splits(files, path)):
            home = key(dirname(path))  # Other images there, such as a trainer's plots, are no empty frames.
            strays = [each for each in files.images if key(each)[: len(home)] == home and each not in found.boxes]
            found.splits = dict.fromkeys(strays, "unused") | found.splits | splits
    return found


def _box(line: str, number: int, names: dict[int, str] | None) -> Box:
    """A sixth number is a track or a confidence. More are a polygon, which gives the box around it."""
    try:
        code, *values = map(float, line.split())
    except ValueError as error:
        raise ValueError(f"line {number} ({line[:60]!r}) is not all numbers") from error
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:
        xs, ys = values[::2], values[1::2]
    else:
        raise ValueError(f"line {number} ({line[:60]!r}) should be: class, centre x, centre y, width, height")
    if max(*xs, *ys) > 3:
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
        return {
            int(code): name.strip() for code, name in (names.items() if isinstance(names, dict) else enumerate(names))
        }


def _splits(files: Files, path: str) -> dict[str, str]:
    """Each entry is a folder or a list of images. An image in two splits trains."""
    splits: dict[str, str] = {}
    with parsing(files.root / path, "a YOLO description"):
        entries = {name: value for name, value in _description(files, path).items() if split_named(name) and value}
        for name in sorted(entries, key=lambda each: split_named(each) == "train"):
            for entry in [entries[name]] if isinstance(entries[name], str) else entries[name]:
                splits |= dict.fromkeys(_members(files, dirname(path), entry), str(split_named(name)))
    return splits


def _members(files: Files, base: str, entry: str) -> list[str]:
    if not entry.endswith(".txt"):
        starts = (key(each) for each in _endings(base, entry))
        return next(filter(None, ([path for path in files.images if key(path)[: len(s)] == s] for s in starts)), [])
    wanted = set(map(key, _endings(base, entry)))
    lists = [each for each in files.ending(".txt") if key(each) in wanted]
    lines = [line.strip() for path in lists[:1] for line in files.text(path).splitlines() if line.strip()]
    members = [image for line in lines if (image := files.exactly(*_endings(base, line)))]
    if lines and not members:
        raise InputError(f"none of the images in {files.root / lists[0]} is there, such as {lines[0]}")
    return members


def _endings(base: str, path: str) -> list[str]:
    """Below `base`, the path and then ever less of it, since it may be that of another machine."""
    parts = key(path)
    return ["/".join([base, *parts[start:]]) for start in range(len(parts) or 1)]
