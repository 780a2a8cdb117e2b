"""What the scripts for the paper's Figure 2 and Table 2 share. Both have a small size and the paper's."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import adc_gym
from adc_gym.experiments.pool_run import PoolEpisode
from adc_gym.experiments.result import Result
from adc_gym.experiments.statistics import interval
from adc_gym.learners.base import Learner
from adc_gym.tasks.task import Task
from scripts.shared.arguments import add_run_size, make_parser, run_options
from scripts.shared.datasets import load

POOL_ROUNDS = 3


def study_parser(description: str | None) -> argparse.ArgumentParser:
    parser = make_parser(description, num_seeds=2)
    parser.add_argument("--task", choices=["voc", "traffic", "scenes"], default="voc")
    parser.add_argument("--full", action="store_true", help="the paper's SSD300 and schedule, which need a GPU")
    parser.add_argument("--image-size", type=int)
    add_run_size(parser)
    return parser


@dataclass(frozen=True)
class Study:
    """The runs that the arguments of `study_parser` ask for. The two scripts share those of the agents."""

    arguments: argparse.Namespace

    @property
    def out(self) -> Path:
        return self.arguments.out / f"paper-{self.arguments.task}" / ("full" if self.arguments.full else "small")

    @property
    def protocol(self) -> str | None:
        return "paper" if self.arguments.full else None

    @property
    def options(self) -> dict[str, Any]:
        return run_options(self.arguments) | {"protocol": self.protocol}

    def task(self, model: str | None = None) -> Task:
        return load(self.arguments.task, self.arguments.data_dir, image_size=self.arguments.image_size, model=model)

    def run_agent(self, agent: str) -> list[Result]:
        """As in the paper, an agent chooses the source, and the images within it come at random."""
        comparison = adc_gym.compare(self.task(), [agent], picker="random", out=self.out / agent, **self.options)
        return comparison.asked


def train_on_sample(task: Task, num_labels: int, seed: int, **settings: Any) -> tuple[PoolEpisode, Learner]:
    """An ordinary training loop on random items of the pool, all of which are there from the first update."""
    episode = PoolEpisode(task, settings | {"budget": num_labels}, num_labels, seed)
    episode.buy(episode.start, episode.left)
    return episode, episode.fit(final=True)


def summary(label: str, worst: Sequence[float], mean: Sequence[float]) -> str:
    """Means with their 95% intervals, and each seed's scores."""
    seeds = ", ".join(f"{low:.3f} / {middle:.3f}" for low, middle in zip(worst, mean, strict=True))
    return f"{label}: worst {interval(worst):.3f}, mean {interval(mean):.3f} (by seed: {seeds})"
