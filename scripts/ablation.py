"""Collecting better against training better: two agents under each update rule, with 1,000 labels.

Retraining a new model on what each agent collected, as in the paper's Table 2, leaves collection alone.
"""

from dataclasses import replace

from benchmark_tasks import load, make_parser

import adc_gym
from adc_gym.experiments.statistics import interval
from adc_gym.learners.rules import RULES

CHOICES = RULES | {"trusting": replace(RULES["default"], name="trusting", robust=False)}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("task")
    parser.add_argument("--rules", default="mixed,group-dro,default", help=", ".join(CHOICES))
    parser.add_argument("--updates", type=int, default=1000)
    arguments = parser.parse_args()
    task = load(arguments.task, arguments.data_dir)
    for rule in arguments.rules.split(","):
        comparison = adc_gym.compare(
            task,
            ["equal", "default"],
            seeds=range(arguments.seeds),
            budget=1000,
            updates=arguments.updates,
            update=CHOICES[rule],
            retrain=rule == "default",
            out=arguments.out / f"{task.name}-{arguments.updates}-ablation" / rule,
        )
        for agent, runs in comparison.table.groupby("agent", sort=False):
            scores = runs.filter(regex="^(retrained_)?(worst|mean)$")
            shown = ", ".join(f"{name} {interval(values):.3f}" for name, values in scores.items())
            print(f"{agent} under {rule}: {shown}; labels {runs.filter(like='labels:').mean().round().tolist()}")


if __name__ == "__main__":
    main()
