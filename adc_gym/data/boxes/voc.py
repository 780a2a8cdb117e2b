"""PASCAL VOC XML."""

from itertools import islice
from posixpath import basename, splitext
from xml.etree import ElementTree

from adc_gym.data.boxes.box import DIFFICULT, Box
from adc_gym.data.boxes.files import Files, Reading, key, split_named
from adc_gym.data.images import upright_size
from adc_gym.data.parsing import parsing


def find(files: Files) -> list[str]:
    """The first few files with an image decide whether the XML files are VOC's."""
    paths = files.ending(".xml")
    first = islice(filter(files.owner, paths), 20)
    return paths if any(b"<annotation" in (files.root / path).read_bytes() for path in first) else []


def read(files: Files, paths: list[str]) -> Reading:
    found = Reading("VOC")
    for path in paths:
        if not (image := files.owner(path)):
            found.orphans.append(path)
            continue
        with parsing(files.root / path, "VOC XML"):
            root = ElementTree.parse(files.root / path).getroot()
            stated = float(root.findtext("size/width") or 0), float(root.findtext("size/height") or 0)
            found.sizes[image] = size = stated if min(stated) > 0 else upright_size(files.root / image)
            # PASCAL numbers pixels from 1 and includes both ends. Annotation tools write plain coordinates.
            first = float("VOC20" in (root.findtext("source/database") or ""))
            found.add(image, [_box(each, size, first) for each in root.findall("object[bndbox]")], files.root / path)
    found.splits = _splits(files)
    return found


def _box(element: ElementTree.Element, size: tuple[float, float], first: float) -> Box:
    texts = {tag: element.findtext(tag) for tag in ("name", "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")}
    if missing := [tag for tag, text in texts.items() if not (text or "").strip()]:
        raise KeyError(missing[0])
    name, *corners = map(str, texts.values())
    left, top, right, bottom = map(float, corners)
    flag = DIFFICULT * ((element.findtext("difficult") or "").strip().lower() in ("1", "true"))
    degrees = float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    return Box.from_pixels(
        name, (left - first, top - first, right - left + first, bottom - top + first), size, flag, degrees
    )


def _splits(files: Files) -> dict[str, str]:
    """From ImageSets/Main. Beside a train.txt, images in no list are unused, unless CVAT's default.txt has them."""
    splits: dict[str, str] = {}
    by_stem = {key(splitext(image)[0]): image for image in files.images}
    for path in files.ending(".txt"):
        base, found, _ = path.partition("ImageSets/Main/")
        name = splitext(basename(path))[0]
        if found and (split := split_named(name) or (name == "default" and "train")):
            if name == "train":
                splits = {image: "unused" for image in files.images if image.startswith(base)} | splits
            with parsing(files.root / path, "a list of images"):
                stems = [key(base + line.strip()) for line in files.text(path).splitlines()]
            splits |= {by_stem[stem]: split for stem in stems if stem in by_stem}
    return splits
