"""Token accuracy on VQAv2 before and after training. --paper is the paper's size and model, which needs a GPU."""

import time
from dataclasses import replace

import gymnasium as gym
import numpy as np

import adc_gym
from adc_gym.tasks.task import Task
from scripts.shared.arguments import add_run_size, make_parser, names, run_options

PAPER_MODEL = "HuggingFaceTB/SmolVLM-256M-Base"
PAPER_IMAGE_SIZE = 512


def untrained_scores(task: Task) -> np.ndarray:
    """Reset trains nothing, and new adapters change nothing."""
    env = gym.make("AdaptiveCollect-v0", task=task, reward=False, estimator="none", purchase_size=1).unwrapped
    env.reset(seed=0)
    return env.test_scores().round(3)


def capitalised(task: Task) -> Task:
    """The model begins its answers with a capital and VQAv2 does not, so this shows how much of the gain is form."""
    answers = [answer.capitalize() for answer in task.encoder.decode(task.test.labels)]
    return replace(task, test=replace(task.test, labels=task.encoder.answers(answers)))


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=1)
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--agents", type=names, help="default: default, or with --paper random,ucb")
    parser.add_argument("--model", help="a name on the hub, or a folder")
    parser.add_argument("--image-size", type=int)
    add_run_size(parser)
    arguments = parser.parse_args(argv)

    start = time.perf_counter()
    if arguments.paper:
        model = arguments.model or PAPER_MODEL
        image_size = arguments.image_size or PAPER_IMAGE_SIZE
        agents = arguments.agents or ["random", "ucb"]
        options = {"protocol": "paper", "out": arguments.out / "paper-vqa"}
    else:
        model = arguments.model
        image_size = arguments.image_size
        agents = arguments.agents or ["default"]
        options = {"out": arguments.out / "vqa"}
    task = adc_gym.load_task("vqa", arguments.data_dir, model=model, image_size=image_size)
    print(task.describe())
    print(adc_gym.compare(task, agents, **options, **run_options(arguments)))
    print(f"{time.perf_counter() - start:.0f} s in all")
    print("Untrained:", untrained_scores(task), "and against capitalised answers:", untrained_scores(capitalised(task)))


if __name__ == "__main__":
    main()
