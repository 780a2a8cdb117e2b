"""`adc pool`."""

import argparse
from typing import Any

from adc_gym.cli import data, options
from adc_gym.cli.compare import report
from adc_gym.experiments import POOL_SETTINGS, USUAL_ROUNDS


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("pool", help="pick items from the whole pool, in rounds")
    pickers = f"rambo, {options.names_help('picker')} (default: random, and one that suits the task)"
    parser.add_argument("--pickers", type=options.comma_list(str), help=pickers)
    parser.add_argument("--initial", type=int, help="random labels to start with (default: a tenth of the budget)")
    parser.add_argument("--rounds", type=int, default=USUAL_ROUNDS, help="(default: %(default)s)")
    options.add_seeds(parser)
    data.add_task_options(parser)
    options.add_settings(parser, POOL_SETTINGS)
    options.add_sweep_options(parser)
    parser.set_defaults(command=_pool)


def _pool(given: argparse.Namespace) -> int:
    from adc_gym.experiments.pool import pool

    settings = options.settings_from(given) | options.sweep_options_from(given)
    task = data.task_from(given)
    return report(pool(task, given.pickers, initial=given.initial, rounds=given.rounds, seeds=given.seeds, **settings))
