"""The paper's Figure 1 on MNIST: accuracy by agent, by optimiser, and labels per digit."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

import adc_gym
from adc_gym.experiments.plots import draw_allocation, figure
from adc_gym.experiments.result import Result
from adc_gym.learners.rules import RULES
from scripts.shared.arguments import add_run_size, make_parser, run_options

AGENTS = ["random", "epsilon-greedy", "ucb"]
OTHER_RULES = {
    "OGD": replace(RULES["ogd"], weights="last"),
    "time-smoothed OGD": replace(RULES["smoothed-ogd"], weights="last"),
    "Adam, cosine": replace(RULES["paper-adam"], weight_decay=0.0),
}
PANEL_INCHES = (4.6, 3.8)


def draw(axes: Axes, results: list[Result], label: str) -> None:
    """The mean over classes, with a band from the worst class to the best."""
    points = pd.DataFrame([point for result in results for point in result.curve])
    curve = points.groupby("step").mean()
    (line,) = axes.plot(curve.index, curve["mean"], label=label)
    axes.fill_between(curve.index, curve["worst"], curve["best"], color=line.get_color(), alpha=0.15, lw=0)
    axes.set(xlabel="round", ylabel="test accuracy")
    axes.legend(loc="lower right")
    print(f"{label}: worst {curve['worst'].iloc[-1]:.3f}, mean {curve['mean'].iloc[-1]:.3f}")


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=3, out=Path("figure1.png"))
    add_run_size(parser)
    arguments = parser.parse_args(argv)

    task = adc_gym.load_task("mnist", arguments.data_dir)
    options = run_options(arguments) | {"protocol": "paper", "progress": True}
    comparison = adc_gym.compare(task, AGENTS, **options)
    print(comparison)
    by_agent = {agent: [result for result in comparison.results if result.agent == agent] for agent in AGENTS}
    with figure(arguments.out, columns=3, size=PANEL_INCHES) as (left, middle, right):
        for agent, results in by_agent.items():
            draw(left, results, agent)
        left.set_title("(a) agents; band: worst to best digit")

        for label, rule in OTHER_RULES.items():
            draw(middle, adc_gym.compare(task, ["ucb"], update=rule, **options).results, label)
        draw(middle, by_agent["ucb"], "Adam, cosine, L2")
        middle.set_title("(b) optimisers, under UCB")

        draw_allocation(right, comparison)
        right.set_title("(c) labels per digit")


if __name__ == "__main__":
    main()
