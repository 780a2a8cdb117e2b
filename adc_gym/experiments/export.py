"""What a detection run collected, for another trainer."""

from pathlib import Path

import pandas as pd

from adc_gym.data.boxes.box import BoxRows
from adc_gym.data.boxes.export import LabelledImage, export_boxes
from adc_gym.data.image_encoders import Pixels
from adc_gym.data.patches import PatchRows
from adc_gym.data.split import Split
from adc_gym.errors import InputError
from adc_gym.experiments.result import Result
from adc_gym.tasks.task import AnyTask, Task


def require_boxes(task: AnyTask) -> Task:
    if not isinstance(task, Task) or not isinstance(task.pool.labels, BoxRows):
        raise InputError("only detection data is exported; each run's collected.csv lists the items that it bought")
    return task


def export_collected(task: AnyTask, result: Result, folder: str | Path, format: str = "coco") -> None:
    """Write the images that a detection run bought as the split `train`, and its test images as `val`.

    Args:
        format: `coco` or `yolo`.
    """
    task = require_boxes(task)
    bought = pd.Index(task.item_names)[task.pool.ids].isin(result.collected["id"])
    images = _images(task, task.pool.subset(bought), "train") + _images(task, task.test, "val")
    export_boxes(images, [str(name) for name in task.classes or ()], Path(folder).expanduser(), format)


def _images(task: Task, items: Split, split: str) -> list[LabelledImage]:
    assert isinstance(items.inputs, Pixels | PatchRows) and isinstance(items.labels, BoxRows)
    images = items.inputs.images
    labelled = []
    for id, source in zip(items.ids.tolist(), items.sources.tolist(), strict=True):
        file = Path(str(images.source(id)))
        labelled.append(LabelledImage(file, images.name(id), task.source_names[source], split, items.labels.boxes(id)))
    return labelled
