"""PASCAL VOC XML."""

from itertools import islice
from posixpath import basename, splitext
from xml.etree import ElementTree

from adc_gym.data.boxes.box import DIFFICULT, ORDINARY, Box
from adc_gym.data.boxes.files import Files, Reading, key, split_named
from adc_gym.data.images import upright_size
from adc_gym.data.parsing import parsing

_FILES_CHECKED = 20


def find(files: Files) -> list[str]:
    """The first few files with an image decide whether the XML files are VOC's."""
    paths = files.ending(".xml")
    first = islice(filter(files.owner, paths), _FILES_CHECKED)
    return paths if any(b"<annotation" in (files.root / path).read_bytes() for path in first) else []


def read(files: Files, paths: list[str]) -> Reading:
    found = Reading("VOC")
    for path in paths:
        image = files.owner(path)
        if not image:
            found.orphans.append(path)
            continue
        with parsing(files.root / path, "VOC XML"):
            root = ElementTree.parse(files.root / path).getroot()
            width = float(root.findtext("size/width") or 0)
            height = float(root.findtext("size/height") or 0)
            size = (width, height) if min(width, height) > 0 else upright_size(files.root / image)
            found.sizes[image] = size
            # PASCAL numbers pixels from 1 and includes both ends. Annotation tools write plain coordinates.
            first_pixel = 1 if "VOC20" in (root.findtext("source/database") or "") else 0
            boxes = [_box(element, size, first_pixel) for element in root.findall("object[bndbox]")]
            found.add(image, boxes, files.root / path)
    found.splits = _splits(files)
    return found


def _box(element: ElementTree.Element, size: tuple[float, float], first_pixel: int) -> Box:
    name = _required_text(element, "name")
    corners = [_required_text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    left, top, right, bottom = map(float, corners)
    place = (left - first_pixel, top - first_pixel, right - left + first_pixel, bottom - top + first_pixel)
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    degrees = float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    return Box.from_pixels(name, place, size, DIFFICULT if is_difficult else ORDINARY, degrees)


def _required_text(element: ElementTree.Element, tag: str) -> str:
    text = element.findtext(tag) or ""
    if not text.strip():
        raise KeyError(tag)
    return text


def _splits(files: Files) -> dict[str, str]:
    """From ImageSets/Main. Beside a train.txt, images in no list are unused, unless CVAT's default.txt has them."""
    splits: dict[str, str] = {}
    by_stem = {key(splitext(image)[0]): image for image in files.images}
    for path in files.ending(".txt"):
        base, marker, _ = path.partition("ImageSets/Main/")
        name = splitext(basename(path))[0]
        split = "train" if name == "default" else split_named(name)
        if marker and split:
            if name == "train":
                splits = {image: "unused" for image in files.images if image.startswith(base)} | splits
            with parsing(files.root / path, "a list of images"):
                stems = [key(base + line.strip()) for line in files.text(path).splitlines()]
            splits |= {by_stem[stem]: split for stem in stems if stem in by_stem}
    return splits
