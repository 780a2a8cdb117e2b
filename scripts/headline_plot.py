"""The README's plot: worst-source accuracy against labels, from complete runs of 1,000 updates."""

from pathlib import Path

from benchmark_tasks import load, make_parser
from rivals import CURVE, UPDATES

import adc_gym
from adc_gym.experiments.plots import draw_band, figure

TITLES = {"fashion-mnist": "Fashion-MNIST: worst of 10 classes", "digit-domains": "Digits: worst of 3 domains"}
LABELS = {"default": "adc-gym's default", "equal": "equal split, same training"}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--plot", type=Path, default=Path("headline.png"))
    arguments = parser.parse_args()
    with figure(arguments.plot, 2, (4.6, 3.3)) as panels:
        for axes, (name, title) in zip(panels, TITLES.items(), strict=True):
            task, out = load(name, arguments.data_dir), arguments.out / f"{name}-{UPDATES}"
            for agent, budgets in CURVE.items():
                settings = {"seeds": range(arguments.seeds), "budgets": budgets, "updates": UPDATES, "out": out}
                table = adc_gym.compare(task, [agent], **settings).table
                draw_band(axes, table[table["agent"] == agent], "budget", "spent", "worst", LABELS[agent])
            axes.set(title=title, xlabel="labels bought", ylabel="worst source's test accuracy", xscale="log")
            axes.set_xticks(CURVE["default"], [f"{budget:,}" for budget in CURVE["default"]])
            axes.minorticks_off()
            axes.grid(alpha=0.25)
        panels[0].legend(loc="lower right")


if __name__ == "__main__":
    main()
