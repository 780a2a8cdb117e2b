"""The `ppo` agent's minimax regret beside UCB's on unseen generated tasks, and its transfer to Fashion-MNIST.

UCB's radius depends on C and alpha only through C sqrt(alpha), so tuning C on other tasks tunes both.
"""

from functools import partial

import numpy as np
from benchmark_tasks import load, make_parser

import adc_gym
from adc_gym.agents.ppo import WEIGHTS, Ppo
from adc_gym.agents.ucb import Ucb
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.experiments.loop import play
from adc_gym.experiments.statistics import interval


def regrets(agent, seeds, num_sources=5):
    env, totals = AdaptiveCollectEnv(adc_gym.GeneratedTask(num_sources), device="cpu"), []
    for seed in seeds:
        list(play(env, agent, seed))
        totals.append(env.episodes.simulation.regret[0])
    return np.array(totals)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--weights", default=WEIGHTS)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--sources", type=int, nargs="*", default=[5])
    parser.add_argument("--transfer", action="store_true", help="also run Fashion-MNIST, at --seeds seeds")
    arguments = parser.parse_args()
    ppo = partial(Ppo, arguments.weights)
    for count in arguments.sources:
        bound = min(
            [0.5, 0.75, 1, 1.25, 1.5, 2, 3], key=lambda c, k=count: regrets(Ucb(c), range(10_000, 10_150), k).mean()
        )
        ours, theirs = (regrets(agent, range(arguments.tasks), count) for agent in (ppo(), Ucb(bound)))
        print(
            f"{count} sources: ppo {interval(ours):.2f}, UCB with C = {bound} {interval(theirs):.2f}; "
            f"ppo has {interval((theirs - ours) / theirs.mean()):.1%} less",
            flush=True,
        )
    if arguments.transfer:
        agents = {"equal": "equal", "ucb": "ucb", "default": "default", "ppo": ppo}
        settings = {"budget": 500, "seeds": range(arguments.seeds), "out": arguments.out / "ppo-transfer"}
        print(adc_gym.compare(load("fashion-mnist", arguments.data_dir), agents, **settings))


if __name__ == "__main__":
    main()
