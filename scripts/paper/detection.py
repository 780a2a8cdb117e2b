"""The paper's detection experiments at full size: SSD300 for 30,000 rounds, which needs a GPU.

`voc` has 3,000 labels, and `traffic` stands in for its cameras. --updates and --budget shorten a run, and keep the
proportions of its two phases. Without them, MDN runs too: a fifth to start with, then three rounds.
"""

from dataclasses import replace

import adc_gym
from adc_gym.tasks.task import Task
from scripts.shared.arguments import add_run_size, make_parser, names, run_options
from scripts.shared.datasets import load
from scripts.shared.paper_detection import POOL_ROUNDS

BUDGETS_PER_START = 5


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__, num_seeds=3)
    parser.add_argument("task", choices=["voc", "traffic"])
    parser.add_argument("--agents", type=names, default="random,ucb")
    parser.add_argument("--test-images", type=int, help="test on a sample of about this many")
    parser.add_argument("--pool", action="store_true", help="run MDN in spite of --updates")
    parser.add_argument("--light", action="store_true", help="a trial with small detectors in place of SSD300")
    parser.add_argument("--image-size", type=int)
    add_run_size(parser)
    arguments = parser.parse_args(argv)

    def task_for(model: str | None) -> Task:
        task = load(arguments.task, arguments.data_dir, image_size=arguments.image_size, model=model)
        return replace(task, test=task.test.sample(arguments.test_images)) if arguments.test_images else task

    out = arguments.out / f"paper-{arguments.task}"
    if arguments.light:
        out = out / "light"
    options = run_options(arguments) | {"protocol": "paper"}

    task = task_for("light" if arguments.light else None)
    comparison = adc_gym.compare(task, arguments.agents, out=out / "agents", **options)
    print(comparison)
    print([(point["step"], round(point["mean"], 3)) for point in comparison.asked[-1].curve])
    if arguments.pool or arguments.updates is None:
        task = task_for("mdn" if arguments.light else "mdn-ssd300")
        initial = comparison.asked[0].labels // BUDGETS_PER_START
        print(adc_gym.pool(task, ["mdn"], initial=initial, rounds=POOL_ROUNDS, out=out / "pool", **options))


if __name__ == "__main__":
    main()
