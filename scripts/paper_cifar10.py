"""The paper's CIFAR-10 comparison: five pool methods, its three agents, and ours, on 10,000 labels.

Every run has the same model and its final model the same number of updates. The model has dropout, which BALD
and DBAL need, and no batch norm, which the paper's one-class batches would defeat. The pool methods and the
paper's agents share its optimiser; `equal` and `default` have our update rule.
"""

from dataclasses import replace

from benchmark_tasks import load, make_parser

import adc_gym
from adc_gym.learners.rules import RULES

POOL_METHODS = ["random", "least-confidence", "entropy", "bald", "dbal", "badge"]


def main() -> None:
    parser = make_parser(__doc__, num_seeds=2)
    parser.add_argument("--updates", type=int, default=20_000)
    arguments = parser.parse_args()
    task, out = load("cifar10", arguments.data_dir), arguments.out / f"paper-cifar10-{arguments.updates}"
    task = replace(task, model=replace(task.model, arguments=task.model.arguments | {"batch_norm": False}))
    shared = {"seeds": range(arguments.seeds), "budget": 10_000, "updates": arguments.updates}
    paper = {"update": "paper-adam", "augment": "auto", "purchase_size": 32, "subset_size": 32}
    ordinary = replace(RULES["paper-adam"], name="adam", mixture="collection", augment="auto")
    for comparison in [
        adc_gym.pool(task, POOL_METHODS, update=ordinary, initial=1000, rounds=3, out=out / "pool", **shared),
        adc_gym.compare(task, ["random", "epsilon-greedy", "ucb"], out=out / "paper", **paper, **shared),
        adc_gym.compare(task, ["equal", "default"], out=out / "ours", **shared),
    ]:
        print(comparison, end="\n\n")


if __name__ == "__main__":
    main()
