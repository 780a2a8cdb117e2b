"""Ways of collecting images with boxes, side by side. The check of mAP needs pycocotools.

A method is an agent with a picker, as in `equal/diverse`, or a picker over the whole pool, as in `pool-coreset`.
"""

import contextlib
import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import adc_gym
from adc_gym.data.boxes.box import DIFFICULT, FLAG, ORDINARY
from adc_gym.experiments.result import Result
from adc_gym.experiments.statistics import interval
from adc_gym.tasks.detection.scores import counted, mean_average_precision
from adc_gym.tasks.task import Task
from scripts.shared.arguments import add_run_size, make_parser, names, run_options
from scripts.shared.datasets import load

METHODS = "random/random,equal/random,ucb/random,equal/diverse,default/diverse,pool-box-entropy,pool-coreset"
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
    flags = labels[..., FLAG]
    flags[flags == DIFFICULT] = ORDINARY  # pycocotools knows no difficult objects.
    return mean_average_precision(outputs, labels), evaluation.stats[COCO_MAP_50]


def run_row(task: Task, method: str, result: Result) -> dict[str, Any]:
    is_bought = pd.Index(task.item_names)[task.pool.ids].isin(result.collected["id"])
    boxes = counted(task.pool.take_labels(np.flatnonzero(is_bought)))
    row = {"method": method, "seed": result.seed, "worst": result.worst, "mean": result.mean}
    row |= {"boxes": int(boxes.sum()), "seconds": result.seconds}
    for name in task.source_names:
        row[name] = result.scores[name]
        row[f"labels:{name}"] = result.counts[name]
    return row | result.extras


def summary(runs: pd.DataFrame, source_names: Sequence[str]) -> pd.DataFrame:
    """Means over seeds. The gain is in the worst source's mAP, over the first method at the same seed."""
    first = runs[runs["method"] == runs["method"].iloc[0]].set_index("seed")["worst"]
    by_method = runs.assign(gain=runs["worst"] - runs["seed"].map(first)).groupby("method", sort=False)
    with_intervals = by_method[["worst", "gain", "mean"]].agg(lambda values: f"{interval(values):.3f}")
    counts = by_method[[*(f"labels:{name}" for name in source_names), "boxes", "seconds"]].mean().round()
    return pd.concat([with_intervals, by_method[list(source_names)].mean().round(3), counts], axis=1)


def estimate_errors(runs: pd.DataFrame, source_names: Sequence[str]) -> str:
    """How the scores that were estimated without test images compare with those measured on them."""
    true, estimate, low, high = (
        runs.reindex(columns=[prefix + name for name in source_names]).to_numpy(float)
        for prefix in ("", "estimate:", "low:", "high:")
    )
    errors = (estimate - true)[np.isfinite(estimate - true)]
    if not len(errors):
        return "No score was estimated"
    covered = np.count_nonzero((low <= true) & (true <= high))
    return (
        f"Estimates: mean error {errors.mean():+.3f}, mean absolute error {np.abs(errors).mean():.3f}, "
        f"{covered} of {len(errors)} inside their 90% interval"
    )


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=4)
    parser.add_argument("task", choices=["scenes", "traffic", "voc"])
    parser.add_argument("--methods", type=names, default=METHODS, help="default: %(default)s")
    parser.add_argument("--model", help="a detector other than the default")
    parser.add_argument("--image-size", type=int)
    add_run_size(parser)
    arguments = parser.parse_args(argv)

    task = load(arguments.task, arguments.data_dir, image_size=arguments.image_size, model=arguments.model)
    out = arguments.out / arguments.task / (arguments.model or "")
    print(task.describe(), end="\n\n")
    rows = []
    for method in arguments.methods:
        agent, _, picker = method.partition("/")
        folder = out / method.replace("/", "-")
        results = adc_gym.compare(task, [agent], picker=picker or None, out=folder, **run_options(arguments)).asked
        rows += [run_row(task, method, result) for result in results]
    runs = pd.DataFrame(rows)
    print(summary(runs, task.source_names).to_string())
    print(estimate_errors(runs, task.source_names))
    ours, theirs = both_maps(task, results[-1])
    print(f"All test images, ours and pycocotools: {ours:.6f} {theirs:.6f}")


if __name__ == "__main__":
    main()
