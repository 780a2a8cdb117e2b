"""`adc run` and `adc compare`."""

import argparse
import sys
from typing import Any

from adc_gym.cli import data, options


def add_commands(commands: Any) -> None:
    agents = options.names_help("agent")
    run = commands.add_parser("run", help="play one episode")
    run.add_argument("--agent", default="default", help=f"{agents} (default: %(default)s)")
    run.add_argument("--seed", type=int, default=0)
    run.set_defaults(command=lambda given: _compare(given, [given.agent], [given.seed]))

    compare = commands.add_parser("compare", help="play several agents at several seeds")
    compare.add_argument(
        "--agents", type=options.comma_list(str), help=f"{agents}; or pool-PICKER (default: equal,pool-margin,default)"
    )
    options.add_seeds(compare)
    compare.add_argument("--budgets", type=options.comma_list(float), help="a complete run at each of several budgets")
    compare.add_argument("--target", type=float, help="with --budgets: report the labels needed for this worst score")
    compare.set_defaults(
        command=lambda given: _compare(given, given.agents, given.seeds, budgets=given.budgets, target=given.target)
    )

    for parser in (run, compare):
        parser.add_argument("--retrain", action="store_true", help="also train a new model on what was collected")
        data.add_task_options(parser)
        options.add_settings(parser)
        options.add_sweep_options(parser)


def _compare(given: argparse.Namespace, agents: list[str] | None, seeds: list[int], **more: Any) -> int:
    from adc_gym.experiments.compare import compare

    settings = options.settings_from(given) | options.sweep_options_from(given) | more
    return report(compare(data.task_from(given), agents, seeds=seeds, retrain=given.retrain, **settings))


def report(comparison: Any) -> int:
    print(f"\n{comparison}\n\nResults, models and plots are in {comparison.out}")
    for failure in comparison.failures:
        print(f"adc: {failure.run} failed: {failure.message}", file=sys.stderr)
    return 1 if comparison.failures else 0
