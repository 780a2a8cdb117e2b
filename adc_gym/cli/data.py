"""The options that name a task or describe a user's data."""

import argparse
from typing import Any

from adc_gym.cli.options import comma_list, names_help
from adc_gym.errors import InputError


def _pairs(text: str) -> dict[str, str]:
    parts = [part.rpartition("=") for part in comma_list(str)(text)]
    if not all(name for name, _, _ in parts):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE,NAME=VALUE, not {text!r}")
    return {name.strip(): value.strip() for name, _, value in parts}


def prices(text: str) -> dict[str, float]:
    return {name: float(value) for name, value in _pairs(text).items()}


_DATA: dict[str, dict[str, Any]] = {
    "label_column": {"help": "(default: label)"},
    "source_column": {
        "type": comma_list(str),
        "action": "extend",
        "help": "one column, or several to cross: race,sex (default: source, else the label)",
    },
    "split_column": {"help": "holds train or test (default: split, if present)"},
    "test_data": {"help": "a second file or folder to test on"},
    "test_share": {"type": float, "help": "held out per source without a split (default: 0.2, at most 2,000)"},
    "kind": {"choices": ["classification", "regression"], "help": "(default: follows from the labels)"},
    "columns": {"type": _pairs, "help": "NAME=KIND,...: numeric, categorical, date, text, image or ignore"},
    "image_size": {"type": int, "help": "longer side in pixels (default: the images' own, at most 64)"},
    "encoding": {"help": "of text files (default: utf-8)"},
    "decimal": {"help": "'.' or ',', where a number such as 1,234 could be read both ways"},
}


def add_task_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("task")
    which = group.add_mutually_exclusive_group()
    which.add_argument("--task", help=f"{names_help('task')} (default: generated)")
    which.add_argument("--data", help="your CSV, TSV, Parquet or JSON Lines file, or image folder")
    group.add_argument("--data-dir", help="where named data sets are kept (default: $ADC_DATA_DIR or ~/.cache/adc-gym)")
    group.add_argument("--model", help="cnn, plain-cnn, mlp, linear, a pretrained backbone, or module:attribute")
    group.add_argument("--prices", type=prices, help="SOURCE=PRICE,... per label; others cost 1")
    group = parser.add_argument_group("with --data")
    for name, keywords in _DATA.items():
        group.add_argument(f"--{name.replace('_', '-')}", **keywords)


def task_from(arguments: argparse.Namespace) -> Any:
    """Builds the task and prints what was understood."""
    given = {name: value for name, value in vars(arguments).items() if name in _DATA and value is not None}
    changes = {"model": arguments.model, "prices": arguments.prices}
    if arguments.data:
        from adc_gym.tasks.from_table import task_from_table

        task: Any = task_from_table(arguments.data, device=arguments.device, **changes, **given)
    elif given:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} needs --data")
    else:
        from adc_gym.settings import load_task
        from adc_gym.tasks.assemble import customise

        task = customise(load_task(arguments.task or "generated", arguments.data_dir), **changes)
    print(task.describe(), end="\n\n", flush=True)
    return task
