"""The default detector on `traffic` or `voc`: agents, or with --pool the pool-based rival. Needs pycocotools."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
from benchmark_tasks import load, make_parser
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import adc_gym
from adc_gym.tasks.detection.scores import mean_average_precision


def both_maps(task, result) -> tuple[float, float]:
    """Our mAP@50 over all test images, and that of pycocotools on the exported labels and the same predictions."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        adc_gym.export_collected(task, result, scratch, "coco")
        truth = COCO(Path(scratch, "annotations/instances_val.json"))
        outputs = result.model.outputs([Path(scratch, "images/val", each["file_name"]) for each in truth.imgs.values()])
        found = []
        for image, rows in zip(truth.imgs.values(), outputs.tolist(), strict=True):
            for *corners, code, score in (row for row in rows if row[4] >= 0):
                left, top, right, bottom = np.array(corners) * ([image["width"], image["height"]] * 2)
                box = [left, top, right - left, bottom - top]
                found.append({"image_id": image["id"], "category_id": int(code) + 1, "bbox": box, "score": score})
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    labels = task.test.take_labels(np.arange(len(task.test)))
    labels[..., 5] *= labels[..., 5] != 1  # pycocotools knows no difficult objects.
    return mean_average_precision(outputs, labels), evaluation.stats[1]


def main() -> None:
    parser = make_parser(__doc__, num_seeds=3)
    parser.add_argument("task", choices=["traffic", "voc"])
    parser.add_argument("--agents", default="equal,ucb,default")
    parser.add_argument("--pool", action="store_true")
    arguments = parser.parse_args()
    task, seeds, out = load(arguments.task, arguments.data_dir), range(arguments.seeds), arguments.out / arguments.task
    print(task.describe(), end="\n\n")
    if arguments.pool:
        print(adc_gym.pool(task, ["box-entropy"], seeds=seeds, out=out / "pool"))
        return
    comparison = adc_gym.compare(task, arguments.agents.split(","), seeds=seeds, out=out / "agents")
    print(comparison)
    print(f"Mean at the start: {np.mean([result.curve[0]['mean'] for result in comparison.asked]):.3f}")
    print("All test images, ours and pycocotools: {:.6f} {:.6f}".format(*both_maps(task, comparison.asked[-1])))


if __name__ == "__main__":
    main()
