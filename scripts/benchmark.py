"""The default method beside an equal split: same model, same update rule, same number of updates."""

from benchmark_tasks import load, make_parser

import adc_gym
from adc_gym.experiments.findings import verdict
from adc_gym.experiments.statistics import interval

# Name: task, budget, updates, and whether `equal` also runs at twice the budget. None is the task's default.
BENCHMARKS = {
    "fashion-mnist": ("fashion-mnist", 2000, 3000, True),
    "fashion-mnist-500": ("fashion-mnist", 500, 1000, False),
    "cifar10": ("cifar10", 10_000, 15_000, False),
    "digit-domains": ("digit-domains", 1000, 1500, True),
    "noisy-digits": ("noisy-digits", 1000, 1500, False),
    **{name: (name, None, None, False) for name in ["mnist", "adult", "abalone", "sentences"]},
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--agents", default="equal,default")
    arguments = parser.parse_args()
    for name in arguments.names:
        task_name, budget, updates, doubled = BENCHMARKS[name]
        task = load(task_name, arguments.data_dir)
        shared = {"seeds": range(arguments.seeds), "updates": updates, "out": arguments.out / f"{task_name}-{updates}"}
        comparison = adc_gym.compare(task, arguments.agents.split(","), budget=budget, **shared)
        if doubled:
            ours = [result.worst for result in comparison.asked if result.agent == "default"]
            comparison = adc_gym.compare(task, ["equal"], budget=2 * budget, **shared)
            gap = interval([worst - theirs.worst for worst, theirs in zip(ours, comparison.asked, strict=True)])
            print(f"{name}: default at {budget} less equal at {2 * budget}: {gap:+.3f} ({verdict(gap, 1)})\n")
        print(comparison, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
