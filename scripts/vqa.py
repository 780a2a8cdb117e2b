"""Token accuracy on VQAv2 before and after training. --paper is the paper's size and model, which needs a GPU."""

import time
from dataclasses import replace

import numpy as np
from benchmark_tasks import make_parser

import adc_gym
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.tasks.builtin import vqa


def untrained(task) -> np.ndarray:
    """Reset trains nothing, and new adapters change nothing."""
    env = AdaptiveCollectEnv(task, reward=False, estimator="none", purchase_size=1)
    env.reset(seed=0)
    return env.test_scores().round(3)


def capitalised(task):
    """The model begins its answers with a capital and VQAv2 does not, so this shows how much of the gain is form."""
    answers = task.encoder.decode(task.test.labels)
    return replace(task, test=replace(task.test, labels=task.encoder.answers([each.capitalize() for each in answers])))


def main() -> None:
    parser = make_parser(__doc__, num_seeds=1)
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--agents", help="default: default, or with --paper random,ucb")
    arguments = parser.parse_args()
    start = time.perf_counter()
    full = {"model": "HuggingFaceTB/SmolVLM-256M-Base", "image_size": 512} if arguments.paper else {}
    task = vqa.make(arguments.data_dir, **full)
    agents = (arguments.agents or ("random,ucb" if arguments.paper else "default")).split(",")
    protocol, out = ("paper", arguments.out / "paper-vqa") if arguments.paper else (None, arguments.out / "vqa")
    print(
        task.describe(),
        adc_gym.compare(task, agents, seeds=range(arguments.seeds), protocol=protocol, out=out),
        sep="\n",
    )
    print(f"{time.perf_counter() - start:.0f} s in all")
    print("Untrained:", untrained(task), "and against capitalised answers:", untrained(capitalised(task)))


if __name__ == "__main__":
    main()
