"""Minimax regret against T on the generated task, with fitted exponents.

The step size and both agents' rules do not depend on T, so one long episode holds every shorter one.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np

import adc_gym
from adc_gym.experiments.plots import figure
from adc_gym.names import resolve

AGENTS = ["random", "epsilon-greedy", "ucb"]
NUM_SOURCES = 5
PURCHASE_SIZE = 8
SHORTEST_HORIZON = 100
NUM_HORIZONS = 15
NUM_RESAMPLES = 1000


def regret_curve(agent_name: str, seed: int, rounds: int) -> np.ndarray:
    """The regret after 0, 1, ... rounds. Each reward is minus that round's regret."""
    budget = PURCHASE_SIZE * (rounds + NUM_SOURCES)  # The warm-up buys once from each source.
    env = gym.make("AdaptiveCollect-v0", budget=budget, device="cpu").unwrapped
    observation, _ = env.reset(seed=seed)
    agent = resolve("agent", agent_name)()
    rng = np.random.default_rng([seed, 1])  # The stream that `adc_gym.run` gives an agent.
    agent.reset(adc_gym.Context(NUM_SOURCES, rounds, np.ones(NUM_SOURCES), rng))
    regrets = [0.0]
    for _ in range(rounds):
        observation, reward, *_ = env.step(agent.act(observation))
        regrets.append(-reward)
    return np.cumsum(regrets)


def exponent(horizons: np.ndarray, regrets: np.ndarray) -> float:
    """The slope of the mean regret on log-log axes. `regrets` has shape (tasks, horizons)."""
    slope, _ = np.polyfit(np.log(horizons), np.log(regrets.mean(axis=0)), deg=1)
    return slope


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000, help=f"more than {SHORTEST_HORIZON}")
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path("regret.png"))
    arguments = parser.parse_args(argv)

    horizons = np.geomspace(SHORTEST_HORIZON, arguments.rounds, NUM_HORIZONS).round().astype(int)
    resamples = np.random.default_rng(0).integers(arguments.tasks, size=(NUM_RESAMPLES, arguments.tasks))
    with figure(arguments.out) as (axes,):
        for agent in AGENTS:
            curves = np.array([regret_curve(agent, seed, arguments.rounds) for seed in range(arguments.tasks)])
            regrets = curves[:, horizons]
            fitted = exponent(horizons, regrets)
            low, high = np.quantile([exponent(horizons, regrets[tasks]) for tasks in resamples], [0.025, 0.975])
            print(f"{agent}: exponent {fitted:.2f} ({low:.2f} to {high:.2f}), R {regrets[:, -1].mean():.1f}")
            axes.loglog(horizons, regrets.mean(axis=0), marker="o", markersize=3, label=f"{agent}: T^{fitted:.2f}")
        axes.set(xlabel="rounds T", ylabel="minimax regret", title=f"Mean over {arguments.tasks} generated tasks")
        axes.legend()


if __name__ == "__main__":
    main()
