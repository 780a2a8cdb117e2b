"""One small detection data set, written as each annotation tool exports it."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 100, 50
CLASSES = ["bus", "car"]
# Pixels: class, left, top, width, height.
BOXES = {"a_1": [("car", 10, 5, 30, 20), ("bus", 50, 10, 40, 30)], "a_2": [], "b_1": [("bus", 0, 0, 20, 50)]}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jpg":
        Image.new("RGB", (WIDTH, HEIGHT)).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def in_pixels(data):
    def pixels(box):
        sides = box.left * WIDTH, box.top * HEIGHT, (box.right - box.left) * WIDTH, (box.bottom - box.top) * HEIGHT
        return box.name, *(round(each, 2) for each in sides)

    pairs = zip(data.table.frame.index, data.boxes, strict=True)
    return {path.split("/")[-1][:-4]: boxes and list(map(pixels, boxes)) for path, boxes in pairs}


def coco(file_name="{}.jpg", ids=(1, 2), more=()):
    codes = dict(zip(CLASSES, ids, strict=True))
    boxes = [(number, box) for number, own in enumerate(BOXES.values()) for box in own]
    return {
        "images": [
            {"id": i, "file_name": file_name.format(name), "width": WIDTH, "height": HEIGHT}
            for i, name in enumerate(BOXES)
        ],
        "categories": [
            *more,
            *({"id": code, "name": name, "supercategory": "traffic"} for name, code in codes.items()),
        ],
        "annotations": [
            {"id": i, "image_id": number, "category_id": codes[box[0]], "bbox": box[1:]}
            for i, (number, box) in enumerate(boxes)
        ],
    }


def yolo(boxes):
    return "".join(
        f"{CLASSES.index(c)} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
        for c, x, y, w, h in boxes
    )


def voc(boxes, more=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{:.2f}</ymax>"
    objects = "".join(
        f"<object><name>{c}</name><bndbox>{corners.format(x, y, x + w, y + h)}</bndbox></object>"
        for c, x, y, w, h in boxes
    )
    return f"<annotation>{more}<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>{objects}</annotation>"


def listing(folder):
    return "".join(f"{folder}/{name}.jpg\n" for name in BOXES)


# Where the images go, the label file of each with its writer, and the other files.
LAYOUTS = {
    "cvat-coco": ("images/default", None, {"annotations/instances_default.json": coco(ids=(3, 90))}),
    "roboflow-coco": (
        "train",
        None,
        {"train/_annotations.coco.json": coco(more=[{"id": 0, "name": "traffic", "supercategory": "none"}])},
    ),
    "label-studio-coco": ("images", None, {"result.json": coco("..\\..\\media\\upload\\1\\{}.jpg", (0, 1))}),
    "cvat-yolo": (
        "obj_train_data",
        ("obj_train_data/{}.txt", yolo),
        {"obj.names": "bus\ncar\n", "train.txt": listing("data/obj_train_data")},
    ),
    "ultralytics": (
        "images/train",
        ("labels/train/{}.txt", yolo),
        {"data.yaml": "names:\n  0: bus\n  1: car\ntrain: train.txt", "train.txt": listing("data/images/train")},
    ),
    "roboflow-yolo": (
        "train/images",
        ("train/labels/{}.txt", yolo),
        {"data.yaml": "train: ../train/images\nnames: ['bus', 'car']", "README.roboflow.txt": "Hello"},
    ),
    "label-studio-yolo": (
        "images",
        ("labels/{}.txt", yolo),
        {"classes.txt": "bus\ncar\n", "notes.json": {"categories": [], "info": {}}},
    ),
    "cvat-voc": (
        "JPEGImages",
        ("Annotations/{}.xml", voc),
        {"labelmap.txt": "background:0,0,0::", "ImageSets/Main/default.txt": "\n".join(BOXES)},
    ),
    "roboflow-voc": ("train", ("train/{}.xml", voc), {}),
    "label-studio-voc": ("images", ("Annotations/{}.xml", voc), {}),
}


def write_layout(root, layout):
    images, labels, others = LAYOUTS[layout]
    for name, boxes in BOXES.items():
        write(root / images / f"{name}.jpg", None)
        if labels:
            write(root / labels[0].format(name), labels[1](boxes))
    for path, content in others.items():
        write(root / path, content)
    return root


def write_cameras(root, count=10, cameras=("north", "south"), labels=True):
    """A bright square on dark noise in each image, in YOLO form. Returns each image's box in pixels."""
    rng, boxes = np.random.default_rng(0), {}
    for camera in cameras:
        (root / "images" / camera).mkdir(parents=True)
        for index in range(count):
            pixels, (x, y) = rng.integers(0, 40, (64, 64, 3), np.uint8), rng.integers(0, 40, 2).tolist()
            pixels[y : y + 24, x : x + 24] = 255
            Image.fromarray(pixels).save(root / f"images/{camera}/{index}.png")
            boxes[f"images/{camera}/{index}.png"] = x, y, 24, 24
            if labels:
                write(root / f"labels/{camera}/{index}.txt", f"0 {(x + 12) / 64} {(y + 12) / 64} 0.375 0.375")
    if labels:
        write(root / "classes.txt", "square")
    return boxes
