"""The default detector on `traffic` or `voc`: agents, or with --pool the pool-based rival. Needs pycocotools."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import adc_gym
from adc_gym.experiments.result import Result
from adc_gym.tasks.detection.scores import mean_average_precision
from adc_gym.tasks.task import Task
from scripts.shared.arguments import add_run_size, make_parser, names, run_options
from scripts.shared.datasets import load

FLAG_COLUMN = 5  # In a row of labels, after the four corners and the class.
DIFFICULT = 1
COCO_MAP_50 = 1  # Its place among COCOeval's statistics.


def coco_detections(image: dict, rows: list[list[float]]) -> list[dict]:
    """A model's output for one image, in COCO's form. Padding has a negative class."""
    detections = []
    for *corners, class_code, score in rows:
        if class_code >= 0:
            left, top, right, bottom = np.array(corners) * ([image["width"], image["height"]] * 2)
            box = [left, top, right - left, bottom - top]
            detections.append(
                {"image_id": image["id"], "category_id": int(class_code) + 1, "bbox": box, "score": score}
            )
    return detections


def both_maps(task: Task, result: Result) -> tuple[float, float]:
    """Our mAP@50 over all test images, and that of pycocotools on the exported labels and the same predictions."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        adc_gym.export_collected(task, result, scratch, "coco")
        truth = COCO(Path(scratch, "annotations/instances_val.json"))
        images = list(truth.imgs.values())
        outputs = result.model.outputs([Path(scratch, "images/val", image["file_name"]) for image in images])
        detections = []
        for image, rows in zip(images, outputs.tolist(), strict=True):
            detections += coco_detections(image, rows)
        evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    labels = task.test.take_labels(np.arange(len(task.test)))
    flags = labels[..., FLAG_COLUMN]
    flags[flags == DIFFICULT] = 0  # pycocotools knows no difficult objects.
    return mean_average_precision(outputs, labels), evaluation.stats[COCO_MAP_50]


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=3)
    parser.add_argument("task", choices=["traffic", "voc"])
    parser.add_argument("--agents", type=names, default="equal,ucb,default")
    parser.add_argument("--pool", action="store_true")
    parser.add_argument("--image-size", type=int)
    add_run_size(parser)
    arguments = parser.parse_args(argv)

    task = load(arguments.task, arguments.data_dir, image_size=arguments.image_size)
    out = arguments.out / arguments.task
    print(task.describe(), end="\n\n")
    if arguments.pool:
        print(adc_gym.pool(task, ["box-entropy"], out=out / "pool", **run_options(arguments)))
        return
    comparison = adc_gym.compare(task, arguments.agents, out=out / "agents", **run_options(arguments))
    print(comparison)
    print(f"Mean at the start: {np.mean([result.curve[0]['mean'] for result in comparison.asked]):.3f}")
    ours, theirs = both_maps(task, comparison.asked[-1])
    print(f"All test images, ours and pycocotools: {ours:.6f} {theirs:.6f}")


if __name__ == "__main__":
    main()
