"""The paper's Figure 1 on MNIST: accuracy by agent, by optimiser, and labels per digit."""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

import adc_gym
from adc_gym.experiments.plots import draw_allocation, figure
from adc_gym.experiments.result import Result
from adc_gym.learners.rules import RULES

RECIPE = RULES["paper-adam"]
OTHER_RULES = {
    "OGD": replace(RULES["ogd"], weights="last"),
    "time-smoothed OGD": replace(RULES["smoothed-ogd"], weights="last"),
    "Adam, cosine": replace(RECIPE, weight_decay=0.0),
}


def draw(axes: Axes, results: list[Result], label: str) -> None:
    """The mean over classes, with a band from the worst class to the best."""
    curve = pd.DataFrame([point for result in results for point in result.curve]).groupby("step").mean()
    (line,) = axes.plot(curve.index, curve["mean"], label=label)
    axes.fill_between(curve.index, curve["worst"], curve["best"], color=line.get_color(), alpha=0.15, lw=0)
    axes.set(xlabel="round", ylabel="test accuracy")
    axes.legend(loc="lower right")
    print(f"{label}: worst {curve['worst'].iloc[-1]:.3f}, mean {curve['mean'].iloc[-1]:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("figure1.png"))
    arguments = parser.parse_args()

    shared = {"protocol": "paper", "seeds": range(arguments.seeds), "data_dir": arguments.data_dir, "progress": True}
    agents = ["random", "epsilon-greedy", "ucb"]
    comparison = adc_gym.compare("mnist", agents, **shared)
    print(comparison)
    by_agent = {agent: [result for result in comparison.results if result.agent == agent] for agent in agents}
    with figure(arguments.out, 3, (4.6, 3.8)) as (left, middle, right):
        for agent, results in by_agent.items():
            draw(left, results, agent)
        for label, rule in OTHER_RULES.items():
            draw(middle, adc_gym.compare("mnist", ["ucb"], update=rule, **shared).results, label)
        draw(middle, by_agent["ucb"], "Adam, cosine, L2")
        draw_allocation(right, comparison)
        left.set_title("(a) agents; band: worst to best digit")
        middle.set_title("(b) optimisers, under UCB")
        right.set_title("(c) labels per digit")


if __name__ == "__main__":
    main()
