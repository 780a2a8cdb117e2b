"""The paper's Figure 2: how MDN's final scores depend on its random start, beside the agents at the same budget.

By default both run on cached features, which a CPU can do.
"""

from pathlib import Path

import numpy as np

import adc_gym
from adc_gym.experiments.plots import figure
from adc_gym.experiments.result import Result
from scripts.shared.paper_detection import POOL_ROUNDS, Study, study_parser, summary

AGENTS = ["random", "ucb"]
PANELS = {"worst": "worst source", "mean": "mean over sources"}
PANEL_INCHES = (4.8, 3.8)


def shares(text: str) -> list[float]:
    """An argument such as `0.2,0.4`."""
    values = [float(each) for each in text.split(",")]
    if not all(0 < value < 1 for value in values):
        raise ValueError("a share lies between 0 and 1")
    return values


def scores(results: list[Result], name: str) -> list[float]:
    return [getattr(result, name) for result in results]


def draw(path: Path, by_start: dict[int, list[Result]], rivals: dict[str, list[Result]]) -> None:
    """Lines are means over the seeds. The dots are MDN's seeds, and the bands span those of its rivals."""
    starts = list(by_start)
    with figure(path, columns=len(PANELS), size=PANEL_INCHES) as panels:
        for axes, (name, title) in zip(panels, PANELS.items(), strict=True):
            by_seed = np.array([scores(results, name) for results in by_start.values()])
            axes.plot(starts, by_seed.mean(1), color="C0", label="mdn")
            axes.plot(starts, by_seed, "o", color="C0", markersize=3)
            for index, (label, results) in enumerate(rivals.items(), 1):
                own = scores(results, name)
                axes.axhline(np.mean(own), color=f"C{index}", linestyle="--", label=label)
                axes.axhspan(min(own), max(own), color=f"C{index}", alpha=0.12, lw=0)
            axes.set(title=title, xlabel="random labels that MDN starts from", ylabel="mAP@50", xticks=starts)
        panels[0].figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def main(argv: list[str] | None = None) -> None:
    parser = study_parser(__doc__)
    parser.add_argument("--starts", type=shares, default="0.2,0.4,0.6", help="shares of the budget")
    arguments = parser.parse_args(argv)
    study = Study(arguments)

    rivals = {agent: study.run_agent(agent) for agent in AGENTS}
    budget = rivals["ucb"][0].labels
    task = study.task("mdn-ssd300" if arguments.full else "mdn")
    options = study.options | {"budget": budget}
    # This run tells what the mixture head does from what its picks do.
    control = adc_gym.pool(task, ["random"], rounds=1, out=study.out / "mdn-random", **options)
    rivals["MDN's head, random images"] = control.asked
    by_start = {}
    for start in sorted({max(round(share * budget), 1) for share in arguments.starts}):
        out = study.out / f"mdn-{start}"
        by_start[start] = adc_gym.pool(task, ["mdn"], initial=start, rounds=POOL_ROUNDS, out=out, **options).asked

    rows = rivals | {f"mdn from {start} labels": results for start, results in by_start.items()}
    for label, results in rows.items():
        print(summary(label, scores(results, "worst"), scores(results, "mean")))
    draw(study.out / "figure2.png", by_start, rivals)
    print(f"The figure is {study.out / 'figure2.png'}")


if __name__ == "__main__":
    main()
