"""How many labels the `optimistic` agent needs to match each rival, with the rivals tuned first.

Each rival's constant and update rule are chosen on a validation split at seeds 100 and 101. It then
runs on the test split with 1,000 labels. Every run has the same model and 1,000 updates.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import adc_gym
from adc_gym.experiments.findings import spending_to_reach, verdict
from adc_gym.experiments.statistics import interval
from adc_gym.learners.rules import RULES
from adc_gym.names import resolve
from adc_gym.tasks.task import Task
from scripts.shared.arguments import add_run_size, make_parser, names, run_options
from scripts.shared.curves import BUDGET, UPDATES, label_curves
from scripts.shared.datasets import TUNING_SEEDS, load, plain

GRIDS = {
    "equal": [{}],
    "ucb": [{"bound": 0.05}, {"bound": 0.25}, {"bound": 1.0}],
    "epsilon-greedy": [{"alpha": 0.5}, {"alpha": 8.0}],
    "greedy": [{"explore": 0.05}, {"explore": 0.25}],
    "learning-curve": [{"pilot": 0.15}, {"pilot": 0.4}],
    "thompson": [{"strength": 1.0}, {"strength": 4.0}],
    "discounted-ucb": [{"discount": 0.9, "bound": 0.1}, {"discount": 0.97, "bound": 0.5}],
}
DRO_RULES = [replace(RULES["group-dro"], name=f"group-dro-{step}", dro_step=step) for step in (0.003, 0.03)]


@dataclass(frozen=True)
class Rival:
    name: str
    constants: dict[str, float]
    rule: adc_gym.UpdateRule

    def worst_scores(self, task: Task, label: str, out: Path, options: dict[str, Any]) -> pd.Series:
        """The worst source's score, by seed."""
        agents = {label: partial(resolve("agent", self.name), **self.constants)}
        comparison = adc_gym.compare(task, agents, update=self.rule, out=out / self.rule.name, **options)
        return pd.Series({result.seed: result.worst for result in comparison.asked})


def tuned_rivals(arguments: argparse.Namespace) -> Iterator[Rival]:
    """Each rival with its best constants and rule. The step of group DRO is chosen once, with `equal`."""
    task = plain(load(arguments.task, arguments.data_dir, validation=True))
    out = arguments.out / f"{arguments.task}-{arguments.updates}-tuning"
    options = run_options(arguments) | {"seeds": TUNING_SEEDS}

    def score(rival: Rival) -> float:
        return rival.worst_scores(task, f"{rival.name} {rival.constants}", out, options).mean()

    dro_rule = max([Rival("equal", {}, rule) for rule in DRO_RULES], key=score).rule
    for name in arguments.rivals:
        best = max([Rival(name, constants, RULES["default"]) for constants in GRIDS[name]], key=score)
        yield max([best, replace(best, rule=dro_rule)], key=score)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("task")
    parser.add_argument("--rivals", type=names, default=list(GRIDS), help=f"default: {','.join(GRIDS)}")
    add_run_size(parser, budget=BUDGET, updates=UPDATES)
    arguments = parser.parse_args(argv)

    task = plain(load(arguments.task, arguments.data_dir))
    curves = label_curves(task, arguments)
    print(curves.pivot_table("worst", index="budget", columns="agent").round(3), flush=True)
    our_curve = curves[curves["agent"] == "optimistic"]
    ours = our_curve[our_curve["budget"] == arguments.budget].set_index("seed")["worst"]

    out = arguments.out / f"{arguments.task}-{arguments.updates}-rivals"
    for rival in tuned_rivals(arguments):
        theirs = rival.worst_scores(task, rival.name, out, run_options(arguments))
        lead = interval((ours - theirs).dropna())
        bound, labels = spending_to_reach(our_curve, theirs.mean(), sign=1)
        print(
            f"{rival.name} {rival.constants} under {rival.rule.name}: worst {interval(theirs):.3f}; ours leads by "
            f"{lead:+.3f} ({verdict(lead, sign=1)}) and needs {bound} {labels / arguments.budget:.2f} of its labels",
            flush=True,
        )


if __name__ == "__main__":
    main()
