"""A detector from Hugging Face on VOC: as it comes, and after training with the names of some classes hidden from it.

Such a detector has seen COCO, so its scores are no measure of what the labels taught.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from adc_gym import load_task
from adc_gym.data.boxes.box import CLASS, PADDING
from adc_gym.learners.base import Predictor
from adc_gym.learners.neural.predictor import NetworkPredictor
from adc_gym.learners.neural.runner import Runner
from adc_gym.learners.reading import chunks, split_scores
from adc_gym.tasks.detection import hugging_face
from adc_gym.tasks.detection.scores import mean_average_precision
from adc_gym.tasks.task import Task
from scripts.shared.arguments import add_run_size, make_parser, names
from scripts.shared.paper_detection import train_on_sample


def only(labels: Tensor, wanted: Tensor) -> Tensor:
    """The labels without the boxes that are not `wanted`."""
    labels = labels.clone()
    labels[..., CLASS] = labels[..., CLASS].where(wanted, PADDING)
    return labels


def report(predictor: Predictor, task: Task, hidden: list[str]) -> str:
    images = np.arange(len(task.test))
    outputs = torch.cat([predictor.predict(part) for _, part in chunks(predictor, task.test.take_inputs, images)]).cpu()
    scores = split_scores(task.objective, outputs, task.test, len(task.source_names))
    labels = task.test.take_labels(images).cpu()
    is_hidden = torch.isin(labels[..., CLASS], torch.tensor([task.classes.index(name) for name in hidden]))
    of_hidden = mean_average_precision(outputs, only(labels, is_hidden))
    of_others = mean_average_precision(outputs, only(labels, ~is_hidden))
    return (
        f"worst source {np.nanmin(scores):.3f}, mean {np.nanmean(scores):.3f}; "
        f"{', '.join(hidden)} {of_hidden:.3f}, the other classes {of_others:.3f}"
    )


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=1)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--hide", type=names, default="aeroplane,cat,horse,sofa", help="classes to learn anew")
    parser.add_argument("--image-size", type=int)
    add_run_size(parser, budget=160, updates=90)
    arguments = parser.parse_args(argv)

    task = load_task("voc", arguments.data_dir, model=arguments.model, image_size=arguments.image_size)
    untrained = NetworkPredictor(task.model(), task.objective, Runner(torch.device("cpu")))
    print(f"Before training, with all names: {report(untrained, task, arguments.hide)}", flush=True)

    renamed = [f"hidden {name}" if name in arguments.hide else name for name in task.classes]
    task = replace(task, model=hugging_face.architecture(arguments.model, renamed))
    for seed in range(arguments.seeds):
        _, learner = train_on_sample(task, arguments.budget, seed, updates=arguments.updates)
        print(f"After training, seed {seed}: {report(learner, task, arguments.hide)}", flush=True)


if __name__ == "__main__":
    main()
