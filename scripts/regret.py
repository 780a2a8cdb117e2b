"""Minimax regret against T on the generated task, with fitted exponents.

The step size and both agents' rules do not depend on T, so one long episode holds every shorter one.
"""

import argparse
from pathlib import Path

import numpy as np

from adc_gym.agents import make_agent
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.experiments.loop import play
from adc_gym.experiments.plots import figure


def regrets(agent: str, seed: int, rounds: int) -> list[float]:
    env = AdaptiveCollectEnv(budget=8 * (rounds + 5), device="cpu")
    return [env.episodes.simulation.regret[0] for _ in play(env, make_agent(agent), seed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path("regret.png"))
    arguments = parser.parse_args()

    horizons = np.geomspace(100, arguments.rounds, 15).round().astype(int)
    resamples = np.random.default_rng(0).integers(arguments.tasks, size=(1000, arguments.tasks))
    with figure(arguments.out) as (axes,):
        for agent in ["random", "epsilon-greedy", "ucb"]:
            curves = np.array([regrets(agent, seed, arguments.rounds) for seed in range(arguments.tasks)])
            curves = curves[:, horizons]
            exponent = np.polyfit(np.log(horizons), np.log(curves.mean(0)), 1)[0]
            slopes = np.polyfit(np.log(horizons), np.log(curves[resamples].mean(1)).T, 1)[0]
            low, high = np.quantile(slopes, [0.025, 0.975])
            print(f"{agent}: exponent {exponent:.2f} ({low:.2f} to {high:.2f}), R {curves[:, -1].mean():.1f}")
            axes.loglog(horizons, curves.mean(0), marker="o", markersize=3, label=f"{agent}: T^{exponent:.2f}")
        axes.set(xlabel="rounds T", ylabel="minimax regret", title=f"Mean over {arguments.tasks} generated tasks")
        axes.legend()


if __name__ == "__main__":
    main()
