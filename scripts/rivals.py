"""How many labels the default method needs to match each rival, with the rivals tuned first.

Each rival's constant and update rule are chosen on a validation split at seeds 100 and 101. It then
runs on the test split with 1,000 labels. Every run has the same model and 1,000 updates.
"""

from dataclasses import replace
from functools import partial

from benchmark_tasks import load, make_parser

import adc_gym
from adc_gym.experiments.findings import paired_difference, spending_to_reach, verdict
from adc_gym.experiments.statistics import interval
from adc_gym.learners.rules import RULES
from adc_gym.names import resolve

BUDGET, UPDATES = 1000, 1000
CURVE = {"default": [125, 250, 500, 1000, 2000], "equal": [250, 500, 1000, 2000]}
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


def tune(task, out):
    """Per rival, the best constants and rule. The step of group DRO is chosen once, with `equal`."""

    def score(name, constants, rule):
        agent = {f"{name} {constants}": partial(resolve("agent", name), **constants)}
        settings = {"budget": BUDGET, "updates": UPDATES, "update": rule, "out": out / rule.name}
        results = adc_gym.compare(task, agent, seeds=[100, 101], **settings).asked
        return interval([result.worst for result in results]).mean

    dro = max(DRO_RULES, key=partial(score, "equal", {}))
    for name, grid in GRIDS.items():
        constants = max(grid, key=lambda each, name=name: score(name, each, RULES["default"]))
        yield name, constants, max([RULES["default"], dro], key=partial(score, name, constants))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("task")
    arguments = parser.parse_args()
    task, out = load(arguments.task, arguments.data_dir), arguments.out / f"{arguments.task}-{UPDATES}"
    shared = {"seeds": range(arguments.seeds), "updates": UPDATES}
    for agent, budgets in CURVE.items():
        curves = adc_gym.compare(task, [agent], budgets=budgets, out=out, **shared).table
    print(curves.pivot_table("worst", "budget", "agent").round(3), flush=True)
    ours = curves[curves["agent"] == "default"]

    validation = load(arguments.task, arguments.data_dir, validation=True)
    for name, constants, rule in tune(validation, out.with_name(f"{out.name}-tuning")):
        agent = {name: partial(resolve("agent", name), **constants)}
        folder = out.with_name(f"{out.name}-rivals") / rule.name
        table = adc_gym.compare(task, agent, budget=BUDGET, update=rule, out=folder, **shared).table
        theirs = table[table["agent"] == name]
        lead = paired_difference(theirs.merge(ours[ours["budget"] == BUDGET], how="outer"), "default", name)
        bound, labels = spending_to_reach(ours, theirs["worst"].mean(), 1)
        print(
            f"{name} {constants} under {rule.name}: worst {interval(theirs['worst']):.3f}; default leads by "
            f"{lead:+.3f} ({verdict(lead, 1)}) and needs {bound} {labels / BUDGET:.2f} of its labels",
            flush=True,
        )


if __name__ == "__main__":
    main()
