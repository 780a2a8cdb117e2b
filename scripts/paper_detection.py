"""The paper's detection experiments at full size: SSD300 for 30,000 rounds, which needs a GPU.

`voc` has 3,000 labels, and `traffic` stands in for its cameras. --updates and --budget shorten a run, and keep the
proportions of its two phases. Without them, the pool-based rival runs too: a fifth to start with, then three rounds.
"""

from dataclasses import replace

from benchmark_tasks import load, make_parser

import adc_gym


def main() -> None:
    parser = make_parser(__doc__, num_seeds=3)
    parser.add_argument("task", choices=["voc", "traffic"])
    parser.add_argument("--agents", default="random,ucb")
    parser.add_argument("--updates", type=int)
    parser.add_argument("--budget", type=int)
    parser.add_argument("--test-images", type=int, help="test on a sample of about this many")
    arguments = parser.parse_args()
    task, out = load(arguments.task, arguments.data_dir), arguments.out / f"paper-{arguments.task}"
    if arguments.test_images:
        task = replace(task, test=task.test.sample(arguments.test_images))
    shared = {"protocol": "paper", "seeds": range(arguments.seeds), "budget": arguments.budget}
    agents = adc_gym.compare(task, arguments.agents.split(","), updates=arguments.updates, out=out / "agents", **shared)
    print(agents, [(point["step"], round(point["mean"], 3)) for point in agents.asked[-1].curve], sep="\n")
    if arguments.updates is None:
        initial = agents.asked[0].labels // 5
        print(adc_gym.pool(task, ["box-entropy"], initial=initial, rounds=3, out=out / "pool", **shared))


if __name__ == "__main__":
    main()
