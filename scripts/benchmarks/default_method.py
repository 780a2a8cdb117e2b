"""The default method beside an equal split: same model, same update rule, same number of updates."""

import argparse
from dataclasses import dataclass

import adc_gym
from adc_gym.experiments.findings import verdict
from adc_gym.experiments.statistics import interval
from scripts.shared.arguments import add_run_size, make_parser, names, run_options
from scripts.shared.datasets import load


@dataclass(frozen=True)
class Benchmark:
    """A budget or a number of updates that is None is the task's default."""

    task: str
    budget: int | None = None
    updates: int | None = None
    doubled: bool = False  # Whether `equal` also runs at twice the budget.


BENCHMARKS = {
    "fashion-mnist": Benchmark("fashion-mnist", budget=2000, updates=3000, doubled=True),
    "fashion-mnist-500": Benchmark("fashion-mnist", budget=500, updates=1000),
    "cifar10": Benchmark("cifar10", budget=10_000, updates=15_000),
    "digit-domains": Benchmark("digit-domains", budget=1000, updates=1500, doubled=True),
    "noisy-digits": Benchmark("noisy-digits", budget=1000, updates=1500),
    "mnist": Benchmark("mnist"),
    "adult": Benchmark("adult"),
    "abalone": Benchmark("abalone"),
    "sentences": Benchmark("sentences"),
}


def report(name: str, arguments: argparse.Namespace) -> None:
    benchmark = BENCHMARKS[name]
    budget = arguments.budget or benchmark.budget
    updates = arguments.updates or benchmark.updates
    task = load(benchmark.task, arguments.data_dir)
    out = arguments.out / f"{benchmark.task}-{updates}"
    options = run_options(arguments) | {"budget": budget, "updates": updates, "out": out}

    comparison = adc_gym.compare(task, arguments.agents, **options)
    if benchmark.doubled and "default" in arguments.agents:
        ours = [result for result in comparison.asked if result.agent == "default"]
        comparison = adc_gym.compare(task, ["equal"], **options | {"budget": 2 * budget})
        gap = interval([own.worst - other.worst for own, other in zip(ours, comparison.asked, strict=True)])
        print(f"{name}: default at {budget} less equal at {2 * budget}: {gap:+.3f} ({verdict(gap, sign=1)})\n")
    print(comparison, end="\n\n", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--agents", type=names, default="equal,default")
    add_run_size(parser)
    arguments = parser.parse_args(argv)
    for name in arguments.names:
        report(name, arguments)


if __name__ == "__main__":
    main()
