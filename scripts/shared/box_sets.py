"""The detection benchmarks that are not built in. Their sources follow from names and labels, and from no result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from adc_gym import task_from_boxes
from adc_gym.data.boxes.box import Box
from adc_gym.data.boxes.folder import read_boxes
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.task import Task

VIDEO_PATTERN = "^[^-]+"
CAMERAS = {"1-8": range(1, 9), "10-16": range(10, 17), "test": ["test", "test2", "test3"]}

# COCO's classes by its own supercategories. People and what they carry occur in every kind of scene.
SCENES = {
    "street": "bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign, "
    "parking meter, bench",
    "animals": "bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe",
    "sports": "frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, "
    "tennis racket",
}
EVERYWHERE = ("person", "backpack", "umbrella", "handbag", "tie", "suitcase")
OTHER_SCENE = "indoor"  # Food, tableware, furniture, appliances and all else.
SCENE_OF_CLASS = {name: scene for scene, names in SCENES.items() for name in names.split(", ")}
SCENES_SIDE = 256  # The sample's images have no more pixels.
LEAST_OBJECTS = 10  # A class with fewer among a source's test images is left out of that source's mAP.


def traffic(root: Path, image_size: int | None, model: str | None) -> Task:
    """Road videos, in three sources by their names. Whole videos are held out."""
    rows = [(f"{video}_mp4", camera) for camera, videos in CAMERAS.items() for video in videos]
    return task_from_boxes(
        root / "traffic",
        source_pattern=VIDEO_PATTERN,
        source_table=pd.DataFrame(rows, columns=["image", "source"]),
        group_pattern=VIDEO_PATTERN,
        image_size=image_size,
        model=model,
    )


def scenes(root: Path, image_size: int | None, model: str | None) -> Task:
    """A sample of COCO, in four kinds of scene."""
    data = read_boxes(root / "coco2500", required=True)
    assert data is not None
    table = pd.DataFrame({"image": data.table.frame.index, "source": [scene_of(boxes or []) for boxes in data.boxes]})
    task = task_from_boxes(data, source_table=table, image_size=image_size or SCENES_SIDE, model=model)
    assert isinstance(task.objective, Detection)
    return replace(task, objective=task.objective.scoring_classes_with(LEAST_OBJECTS))


def scene_of(boxes: Sequence[Box]) -> str:
    """The kind whose objects cover most of the image. An image with none of them counts as a street."""
    areas: Counter[str] = Counter()
    for box in boxes:
        if box.name not in EVERYWHERE:
            areas[SCENE_OF_CLASS.get(box.name, OTHER_SCENE)] += (box.right - box.left) * (box.bottom - box.top)
    return max(areas, key=areas.__getitem__, default="street")


BOX_SETS = {"traffic": traffic, "scenes": scenes}
