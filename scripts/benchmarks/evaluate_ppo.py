"""The `ppo` agent's minimax regret beside UCB's on unseen generated tasks, and its transfer to Fashion-MNIST.

UCB's radius depends on C and alpha only through C sqrt(alpha), so tuning C on other tasks tunes both.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

import adc_gym
from adc_gym.agents.ppo import WEIGHTS, Ppo
from adc_gym.agents.ucb import Ucb
from adc_gym.experiments.statistics import interval
from scripts.shared.arguments import add_run_size, make_parser, run_options
from scripts.shared.datasets import load, plain

BOUNDS = [0.5, 0.75, 1, 1.25, 1.5, 2, 3]
FIRST_TUNING_SEED = 10_000


def regrets(make_agent: Callable[[], adc_gym.Agent], num_sources: int, seeds: range, workers: int | None) -> np.ndarray:
    """Each seed is another task."""
    task = adc_gym.GeneratedTask(num_sources)
    comparison = adc_gym.compare(task, [make_agent], seeds=seeds, estimator="empirical", device="cpu", workers=workers)
    by_seed = {result.seed: result.extras["regret"] for result in comparison.asked}
    return np.array([by_seed[seed] for seed in seeds])


def report(num_sources: int, arguments: argparse.Namespace) -> None:
    play = partial(regrets, num_sources=num_sources, workers=arguments.workers)
    tuning_seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + arguments.tuning_tasks)
    bound = min(BOUNDS, key=lambda each: play(partial(Ucb, each), seeds=tuning_seeds).mean())
    ours = play(partial(Ppo, arguments.weights), seeds=range(arguments.tasks))
    theirs = play(partial(Ucb, bound), seeds=range(arguments.tasks))
    saving = interval((theirs - ours) / theirs.mean())
    print(
        f"{num_sources} sources: ppo {interval(ours):.2f}, UCB with C = {bound} {interval(theirs):.2f}; "
        f"ppo has {saving:.1%} less",
        flush=True,
    )


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--weights", default=WEIGHTS)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--tuning-tasks", type=int, default=150)
    parser.add_argument("--sources", type=int, nargs="*", default=[5])
    parser.add_argument("--transfer", action="store_true", help="also run Fashion-MNIST, with --seeds and --budget")
    add_run_size(parser, budget=500)
    arguments = parser.parse_args(argv)

    for num_sources in arguments.sources:
        report(num_sources, arguments)
    if arguments.transfer:
        task = plain(load("fashion-mnist", arguments.data_dir))
        agents = {"equal": "equal", "ucb": "ucb", "optimistic": "optimistic", "ppo": partial(Ppo, arguments.weights)}
        print(adc_gym.compare(task, agents, out=arguments.out / "ppo-transfer", **run_options(arguments)))


if __name__ == "__main__":
    main()
