"""YOLO text files, with class names in data.yaml, obj.names or classes.txt."""

import os
from collections import defaultdict
from pathlib import Path
from posixpath import basename, dirname

from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.files import Files, Reading, lies_in, swap_folder
from adc_gym.data.boxes.yolo_description import Description, find_descriptions, read_description
from adc_gym.data.cells import natural_order
from adc_gym.data.parsing import parsing

_LARGEST_SHARE = 3  # A coordinate beyond this is taken to be in pixels.
_BOX_FIELDS = 5  # The class, the centre and the size.
_LEAST_POLYGON_FIELDS = 7
_VISIBILITIES = {0, 1, 2}  # The last of a keypoint's three numbers.
_VISIBLE = 2


class _DataSet:
    """A description, in terms of the files that were listed. A folder may hold several side by side."""

    def __init__(self, description: Description, files: Files) -> None:
        self.description = description
        folder = Path(os.path.relpath(description.folder, files.root))
        self.folder = "" if ".." in folder.parts else "/".join(folder.parts)
        self.splits = {image: split for place, split in description.places for image in files.images_at(place)}
        self.lists_training_images = "train" in self.splits.values()


def find(files: Files) -> list[str]:
    return _label_files(files, has_names=bool(find_descriptions(files)))


def _label_files(files: Files, *, has_names: bool) -> list[str]:
    """Text beside images counts only if there are class names, since it may be captions."""
    texts = [path for path in files.ending(".txt") if basename(path).lower() != "classes.txt"]
    apart = {path for path in texts if "labels" in dirname(path).lower().split("/")}
    if not apart and not has_names:
        return []
    beside = {path for path in texts if files.beside(path)}
    folders = {dirname(path) for path in beside} - {""}
    labels = apart | beside | {path for path in texts if dirname(path) in folders}
    return sorted(path for path in labels if not basename(path).lower().startswith("readme"))


def read(files: Files, paths: list[str]) -> Reading:
    descriptions = [read_description(files.root / path, within=files.root) for path in find_descriptions(files)]
    return _read(files, paths, descriptions)


def read_described(file: Path) -> tuple[Files, Reading]:
    """The data set of one data.yaml, wherever its images are."""
    description = read_description(file)
    folders = {place if place.is_dir() else place.parent for place, _ in description.places}
    label_folders = {Path(swap_folder(folder.as_posix(), "images", "labels")) for folder in folders}
    folders |= set(filter(Path.is_dir, label_folders))
    if all(folder.is_relative_to(description.folder) for folder in folders):
        files = Files(description.folder)
    else:
        files = Files(Path(os.path.commonpath(list(folders))), only=folders)
    return files, _read(files, _label_files(files, has_names=True), [description])


def _read(files: Files, paths: list[str], descriptions: list[Description]) -> Reading:
    found = Reading("YOLO")
    data_sets = [_DataSet(description, files) for description in descriptions]
    for data_set in reversed(data_sets):
        found.splits |= data_set.splits
    labels: dict[_DataSet | None, dict[str, str]] = defaultdict(dict)
    for path in paths:
        image = files.owner(path)
        if not image:
            found.orphans.append(path)
        elif image not in found.splits and any(each.lists_training_images for each in _around(image, data_sets)):
            found.unlisted.add(image)
        else:
            labels[_naming(path, image, data_sets)][path] = image
    for naming, images in labels.items():
        _add_boxes(found, files, images, naming.description if naming else None)
    used = [each for each in data_sets if each in labels] or data_sets
    found.classes = [name for each in reversed(used) for name in each.description.names.values()]
    if not data_sets:
        found.classes = sorted({box.name for boxes in found.boxes.values() for box in boxes}, key=natural_order)
    for image in set(files.images) - found.splits.keys() - found.boxes.keys():
        if any(each.splits for each in _around(image, data_sets)):  # A trainer's plots are no empty frames.
            found.splits[image] = "unused"
    return found


def _around(image: str, data_sets: list[_DataSet]) -> list[_DataSet]:
    """The data sets that have a say on an image: those whose folder holds it, or else all."""
    return [each for each in data_sets if lies_in(image, each.folder)] or data_sets


def _naming(label: str, image: str, data_sets: list[_DataSet]) -> _DataSet | None:
    """The one nearest to a label names its classes, since exports put side by side may number them differently."""

    def precedence(data_set: _DataSet) -> tuple[bool, int, bool]:
        return data_set.description.is_named, len(data_set.folder), image in data_set.splits

    near = [each for each in data_sets if not each.folder or label.startswith(f"{each.folder}/")]
    near = near or [each for each in data_sets if image in each.splits]
    if not near and len({each.folder for each in data_sets}) == 1:
        near = data_sets
    return max(near, key=precedence, default=None)


def _add_boxes(found: Reading, files: Files, images: dict[str, str], description: Description | None) -> None:
    """`images` has the image of each label file."""
    names = description.names if description else {}
    rows = {path: _rows(files.root / path) for path in images}
    num_keypoint_values = _keypoint_values([row for own in rows.values() for row in own.values()])
    if description and not num_keypoint_values:
        num_keypoint_values = description.num_keypoint_values
    for path, image in images.items():
        with parsing(files.root / path, "a YOLO label file"):
            boxes = [_box(row, number, names, num_keypoint_values) for number, row in rows[path].items()]
            found.add(image, boxes, files.root / path)


def _rows(file: Path) -> dict[int, list[float]]:
    """By line number."""
    rows = {}
    with parsing(file, "a YOLO label file"):
        for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
            try:
                row = [float(field) for field in line.split()]
            except ValueError as error:
                raise ValueError(f"line {number} ({line[:60]!r}) is not all numbers") from error
            if row:
                rows[number] = row
    return rows


def _keypoint_values(rows: list[list[float]]) -> int:
    """Label Studio writes keypoints without `kpt_shape`. Their visibilities tell them from a polygon's corners."""
    tails = [row[_BOX_FIELDS:] for row in rows if len(row) >= _LEAST_POLYGON_FIELDS]
    if not tails or any(len(tail) % 3 for tail in tails):
        return 0
    visibilities = {value for tail in tails for value in tail[2::3]}
    return max(map(len, tails)) if _VISIBLE in visibilities and visibilities <= _VISIBILITIES else 0


def _box(row: list[float], number: int, names: dict[int, str], num_keypoint_values: int) -> Box:
    """A box may be followed by its keypoints, and by a track or a confidence. A polygon gives the box around it."""
    code, *values = row
    if len(row) - _BOX_FIELDS in (0, 1, num_keypoint_values, num_keypoint_values + 1):
        x, y, width, height = values[:4]
        xs = [x - width / 2, x + width / 2]
        ys = [y - height / 2, y + height / 2]
    elif num_keypoint_values:
        raise ValueError(f"line {number} has {len(row)} numbers, not 5 and the {num_keypoint_values} of its keypoints")
    elif len(row) >= _LEAST_POLYGON_FIELDS and len(values) % 2 == 0:
        xs = values[::2]
        ys = values[1::2]
    else:
        raise ValueError(
            f"line {number} has {len(row)} numbers and should be: class, centre x, centre y, width, height"
        )
    if max(*xs, *ys) > _LARGEST_SHARE:
        raise ValueError(f"line {number} looks like pixels, not shares of the image, with {max(*xs, *ys):g}")
    if code < 0 or not code.is_integer() or (names and code not in names):
        raise ValueError(f"line {number} has class {code:g}, but {len(names)} classes are named, from 0")
    return Box.around(names[int(code)] if names else str(int(code)), xs, ys)
