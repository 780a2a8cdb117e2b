"""The `ppo` agent beside tuned UCB and an equal split: on unseen generated tasks, and on the suite's data sets.

UCB's radius depends on C and alpha only through C sqrt(alpha), so tuning C on other episodes tunes both. On the suite
it is tuned for each data set, by the test score, which favours it. All agents play the same episodes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from adc_gym import GeneratedTask
from adc_gym.agents import Observation
from adc_gym.agents.ppo import WEIGHTS, Ppo
from adc_gym.agents.ucb import Ucb
from adc_gym.data.locations import data_root
from adc_gym.experiments.statistics import interval
from adc_gym.tasks.linear import LinearTask
from adc_gym.tasks.task import AnyTask
from scripts.shared.linear_tasks import play_batch, suite_task
from scripts.shared.suite import SUITE

GENERATED_BOUNDS = [0.5, 0.75, 1, 1.25, 1.5, 2, 3]
SUITE_BOUNDS = [0, 0.25, 0.5, 1, 2, 4, 8]
SEED = 0
TUNING_SEED = 100
EPISODES_AT_ONCE = 500

Scores = Callable[[Observation], np.ndarray]


class Outcomes(NamedTuple):
    """Per episode: minus the return, and the worst source's test score times the metric's sign."""

    regret: np.ndarray
    worst: np.ndarray


def ucb(bound: float) -> Scores:
    rounds = count(1)
    return lambda observations: Ucb(bound).upper_bounds(observations, next(rounds))


def ppo(weights: Path) -> Scores:
    agent = Ppo(weights)
    agent.reset(None)
    return agent.batch_scores


def equal(observations: Observation) -> np.ndarray:
    return -observations["spent"]


def play(task: AnyTask, make_scores: Callable[[], Scores], num_episodes: int, first_seed: int) -> Outcomes:
    regrets = []
    worsts = []
    for seed, done in enumerate(range(0, num_episodes, EPISODES_AT_ONCE), first_seed):
        envs = gym.make_vec("AdaptiveCollect-v0", min(num_episodes - done, EPISODES_AT_ONCE), task=task, device="cpu")
        regrets.append(-play_batch(envs, make_scores(), seed))
        worsts.append(np.nanmin(task.metric.sign * envs.test_scores(), 1))
    return Outcomes(np.concatenate(regrets), np.concatenate(worsts))


def report_generated(num_sources: int, arguments: argparse.Namespace) -> None:
    task = GeneratedTask(num_sources)
    tuning = {each: play(task, partial(ucb, each), arguments.tuning_tasks, TUNING_SEED) for each in GENERATED_BOUNDS}
    bound = min(tuning, key=lambda each: tuning[each].regret.mean())
    ours = play(task, partial(ppo, arguments.weights), arguments.tasks, SEED).regret
    theirs = play(task, partial(ucb, bound), arguments.tasks, SEED).regret
    saving = interval((theirs - ours) / theirs.mean())
    print(
        f"{num_sources} sources: ppo {interval(ours):.2f}, UCB with C = {bound} {interval(theirs):.2f}; "
        f"ppo has {saving:.1%} less",
        flush=True,
    )


def report_transfer(task: LinearTask, arguments: argparse.Namespace) -> np.ndarray:
    """Returns each episode's lead over UCB, as a share of UCB's mean score."""
    tuning = {each: play(task, partial(ucb, each), arguments.tuning_episodes, TUNING_SEED) for each in SUITE_BOUNDS}
    bound = max(tuning, key=lambda each: tuning[each].worst.mean())
    ours = play(task, partial(ppo, arguments.weights), arguments.episodes, SEED).worst
    theirs = play(task, partial(ucb, bound), arguments.episodes, SEED).worst
    control = play(task, lambda: equal, arguments.episodes, SEED).worst
    sign = task.metric.sign
    style = ".4f" if abs(control.mean()) <= 1 else ".0f"
    print(
        f"{task.name}, worst {task.metric.name}: equal {sign * control.mean():{style}}, "
        f"UCB with C = {bound} {sign * theirs.mean():{style}}, ppo {sign * ours.mean():{style}}; "
        f"ppo - equal {interval(sign * (ours - control)):+{style}}, "
        f"ppo - UCB {interval(sign * (ours - theirs)):+{style}}",
        flush=True,
    )
    return (ours - theirs) / abs(theirs.mean())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="default: $ADC_DATA_DIR")
    parser.add_argument("--weights", type=Path, default=WEIGHTS)
    parser.add_argument("--sources", type=int, nargs="*", default=[5], help="of the generated tasks")
    parser.add_argument("--tasks", type=int, default=5000, help="generated ones")
    parser.add_argument("--tuning-tasks", type=int, default=1000)
    parser.add_argument("--transfer", action="store_true", help="also play the suite")
    parser.add_argument("--sets", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--episodes", type=int, default=200, help="on each set")
    parser.add_argument("--tuning-episodes", type=int, default=50)
    arguments = parser.parse_args(argv)

    for num_sources in arguments.sources:
        report_generated(num_sources, arguments)
    if arguments.transfer:
        tasks = (suite_task(name, data_root(arguments.data_dir)) for name in arguments.sets)
        leads = [report_transfer(task, arguments) for task in tasks]
        print(f"ppo is better than UCB by {interval(np.mean(leads, 0)):+.2%} of UCB's score, on average over the sets")


if __name__ == "__main__":
    main()
