"""The README's plot: worst-source score against labels, from the runs that `label_efficiency` has kept."""

import argparse
from pathlib import Path

import pandas as pd

from adc_gym.experiments.plots import draw_band, figure
from scripts.shared.arguments import RESULTS

TITLES = {
    "pacs": "Pictures: worst of 4 styles",
    "masakhanews": "News: worst of 16 languages",
    "covertype": "Forest plots: worst of 4 areas",
}
LEGEND = {"default": "adc-gym, default settings", "scikit-learn": "scikit-learn, best of margin and equal sampling"}
PANEL_INCHES = (4.2, 3.3)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=RESULTS / "label-efficiency/runs.csv")
    parser.add_argument("--sets", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--plot", type=Path, default=Path("headline.png"))
    arguments = parser.parse_args(argv)
    all_runs = pd.read_csv(arguments.runs)

    with figure(arguments.plot, len(arguments.sets), PANEL_INCHES) as panels:
        for axes, name in zip(panels, arguments.sets, strict=True):
            runs = all_runs[all_runs["task"] == name].assign(spent=all_runs["budget"])
            for method, label in LEGEND.items():
                draw_band(axes, runs[runs["method"] == method], along="budget", x="spent", y="worst", label=label)
            budgets = sorted(set(runs[runs["method"] == "scikit-learn"]["budget"]))[::2]
            axes.set(title=TITLES[name], xlabel="labels bought", ylabel="worst source's test accuracy", xscale="log")
            axes.set_xticks(budgets, [f"{budget:,.0f}" for budget in budgets])
            axes.minorticks_off()
            axes.grid(alpha=0.25)
        panels[0].legend(loc="lower right", fontsize="small")


if __name__ == "__main__":
    main()
