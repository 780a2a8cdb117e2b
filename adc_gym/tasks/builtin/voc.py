"""PASCAL VOC2012 (Everingham et al.), with the paper's four sources (its Appendix B.3)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adc_gym.data.boxes.box import Box, BoxRows
from adc_gym.data.boxes.folder import labelled_rows, read_boxes
from adc_gym.data.image_encoders import square_images
from adc_gym.data.locations import data_root
from adc_gym.data.split import Split
from adc_gym.data.tables import listed
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import split_by_column
from adc_gym.tasks.detection.build import CAMERA_SCHEDULE, detection_task, with_patches
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.scores import scored_classes
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.task import Task

# An image belongs to the first source that has one of its classes.
SOURCES = {
    "indoor": ("bottle", "cat", "chair", "diningtable", "dog", "pottedplant", "sofa", "tvmonitor"),
    "transport": ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
    "wildlife": ("bird", "cow", "horse", "sheep"),
    "human": ("person",),
}
CLASSES = tuple(sorted(name for names in SOURCES.values() for name in names))
LEAST_OBJECTS = 20  # A class with fewer among a source's test images is left out of that source's mAP.


def source_of(boxes: Sequence[Box]) -> int:
    """-1 for an image without objects."""
    for code, names in enumerate(SOURCES.values()):
        if any(box.name in names for box in boxes):
            return code
    return -1


def make(
    data_dir: str | Path | None, model: Any = None, image_size: int | None = None, device: str | None = None
) -> Task:
    root = data_root(data_dir)
    folder = root / "VOCdevkit/VOC2012"
    data = read_boxes(folder) if (folder / "ImageSets/Main/val.txt").is_file() else None
    if data is None:
        raise InputError(f"{folder} is missing or incomplete; unpack VOCtrainval_11-May-2012.tar in {root}")
    if unknown := [name for name in data.classes if name not in CLASSES]:
        raise InputError(f"{folder} has classes that are not VOC's ({listed(unknown, 3)}); open it with --data")
    boxes = [each or [] for each in data.boxes]
    sources = np.array([source_of(each) for each in boxes])
    labelled, _ = labelled_rows(data)
    rows = labelled & (sources >= 0)
    encoder = square_images(data.table, image_size)
    notes = list(data.notes)
    items = Split(encoder.encode(data.table, None), BoxRows(boxes, CLASSES), np.flatnonzero(rows), sources[rows])
    pool, test = split_by_column(data.table.rows(rows), "split", items, notes)
    for code, name in enumerate(SOURCES):
        labels = test.take_labels(np.flatnonzero(test.sources == code))
        scored = scored_classes(labels, LEAST_OBJECTS)
        most_objects = max(scored.values(), default=0)
        few = f" (none has {LEAST_OBJECTS} objects)" if most_objects < LEAST_OBJECTS else ""
        notes.append(f"Scored in {name}{few}: {', '.join(CLASSES[each] for each in scored)}")
    paper = CAMERA_SCHEDULE | {"budget": 3000, "thawed_slowdown": 2}
    options = TaskOptions(name="voc", model=model)
    objective = Detection(classes=CLASSES).scoring_classes_with(LEAST_OBJECTS)
    task = detection_task(options, data.table, pool, test, list(SOURCES), objective, encoder, paper, notes)
    return with_patches(task, options, (data.table, data.table), device)
