"""The paper's CIFAR-10 comparison: five pool methods, its three agents, and ours, on 10,000 labels.

Every run has the same model and its final model the same number of updates. The model has dropout, which BALD
and DBAL need, and no batch norm, which the paper's one-class batches would defeat. The pool methods and the
paper's agents share its optimiser; `equal` and `optimistic` have our update rule.
"""

from dataclasses import replace

import adc_gym
from adc_gym.learners.rules import RULES
from scripts.shared.arguments import add_run_size, make_parser, run_options
from scripts.shared.datasets import load, plain

POOL_METHODS = ["random", "least-confidence", "entropy", "bald", "dbal", "badge"]
POOL_RULE = replace(RULES["paper-adam"], name="adam", mixture="collection", augment="auto-mirror")
PAPER_AGENTS = ["random", "epsilon-greedy", "ucb"]
PAPER_SETTINGS = {"update": "paper-adam", "augment": "auto-mirror", "purchase_size": 32, "subset_size": 32}
OUR_AGENTS = ["equal", "optimistic"]
PARTS = ["pool", "paper", "ours"]


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=2)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="of the pool methods, after a random tenth")
    add_run_size(parser, budget=10_000, updates=20_000)
    arguments = parser.parse_args(argv)

    task = plain(load("cifar10", arguments.data_dir))
    model = replace(task.model, arguments=task.model.arguments | {"batch_norm": False})
    task = replace(task, model=model)
    for part in arguments.parts:
        options = run_options(arguments) | {"out": arguments.out / f"paper-cifar10-{arguments.updates}" / part}
        if part == "pool":
            initial = arguments.budget // 10
            comparison = adc_gym.pool(
                task, POOL_METHODS, update=POOL_RULE, initial=initial, rounds=arguments.rounds, **options
            )
        elif part == "paper":
            comparison = adc_gym.compare(task, PAPER_AGENTS, **PAPER_SETTINGS, **options)
        else:
            comparison = adc_gym.compare(task, OUR_AGENTS, **options)
        print(comparison, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
