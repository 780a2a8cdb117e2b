"""The README's plot: worst-source accuracy against labels, from complete runs of 1,000 updates."""

from pathlib import Path

from adc_gym.experiments.plots import draw_band, figure
from scripts.shared.arguments import add_run_size, make_parser
from scripts.shared.curves import BUDGET, UPDATES, label_curves
from scripts.shared.datasets import load

TITLES = {"fashion-mnist": "Fashion-MNIST: worst of 10 classes", "digit-domains": "Digits: worst of 3 domains"}
LEGEND = {"default": "adc-gym's default", "equal": "equal split, same training"}
PANEL_INCHES = (4.6, 3.3)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--plot", type=Path, default=Path("headline.png"))
    add_run_size(parser, budget=BUDGET, updates=UPDATES)
    arguments = parser.parse_args(argv)

    with figure(arguments.plot, len(TITLES), PANEL_INCHES) as panels:
        for axes, name in zip(panels, TITLES, strict=True):
            runs = label_curves(load(name, arguments.data_dir), arguments)
            for agent, label in LEGEND.items():
                draw_band(axes, runs[runs["agent"] == agent], along="budget", x="spent", y="worst", label=label)
            budgets = sorted(set(runs["budget"]))
            axes.set(title=TITLES[name], xlabel="labels bought", ylabel="worst source's test accuracy", xscale="log")
            axes.set_xticks(budgets, [f"{budget:,.0f}" for budget in budgets])
            axes.minorticks_off()
            axes.grid(alpha=0.25)
        panels[0].legend(loc="lower right")


if __name__ == "__main__":
    main()
