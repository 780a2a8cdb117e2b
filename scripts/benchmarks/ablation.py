"""Collecting better against training better: two agents under each update rule, with 1,000 labels.

Retraining a new model on what each agent collected, as in the paper's Table 2, leaves collection alone.
"""

from dataclasses import replace

import adc_gym
from adc_gym.experiments.statistics import interval
from adc_gym.learners.rules import RULES
from scripts.shared.arguments import add_run_size, make_parser, names, run_options
from scripts.shared.datasets import load, plain

CHOICES = RULES | {"trusting": replace(RULES["default"], name="trusting", robust=False)}


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("task")
    parser.add_argument("--rules", type=names, default="mixed,group-dro,default", help=", ".join(CHOICES))
    add_run_size(parser, budget=1000, updates=1000)
    arguments = parser.parse_args(argv)

    task = plain(load(arguments.task, arguments.data_dir))
    out = arguments.out / f"{task.name}-{arguments.updates}-ablation"
    for rule in arguments.rules:
        comparison = adc_gym.compare(
            task,
            ["equal", "optimistic"],
            update=CHOICES[rule],
            retrain=rule == "default",
            out=out / rule,
            **run_options(arguments),
        )
        table = comparison.table
        for agent, runs in table[table["budget"] == arguments.budget].groupby("agent", sort=False):
            scores = runs.filter(regex="^(retrained_)?(worst|mean)$")
            shown = ", ".join(f"{name} {interval(values):.3f}" for name, values in scores.items())
            labels = runs.filter(like="labels:").mean().round().tolist()
            print(f"{agent} under {rule}: {shown}; labels {labels}")


if __name__ == "__main__":
    main()
