"""The options that name a task or describe a user's data."""

import argparse
from collections.abc import Iterable
from typing import Any

from adc_gym.cli.options import add_metric, comma_list, names_help, settings_from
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
    "source_pattern": {
        "help": "for detection and campaigns on folders: a regular expression that finds the source in a file's name"
    },
    "source_table": {"help": "for the same: a table of image and source"},
    "split_column": {"help": "holds train or test (default: split, if present)"},
    "group_column": {"help": "rows that share a value of it, such as a patient, stay on one side of the split"},
    "group_pattern": {"help": "the same for detection: a regular expression that finds the video in a file's name"},
    "missing_label": {"help": "the label that means none, as in --missing-label=-1 (default: guessed)"},
    "test_data": {"help": "a second file or folder to test on"},
    "test_share": {"type": float, "help": "held out per source without a split (default: 0.2, up to a limit)"},
    "kind": {
        "choices": ["classification", "multi-label", "regression", "detection"],
        "help": "(default: follows from the labels)",
    },
    "columns": {"type": _pairs, "help": "NAME=KIND,...: numeric, categorical, date, text, embedding, image or ignore"},
    "image_size": {
        "type": int,
        "help": "longer side in pixels (default: the images' own, at most 64; 320 for detection)",
    },
    "encoding": {"help": "of text files (default: utf-8)"},
    "decimal": {"help": "'.' or ',', where a number such as 1,234 could be read both ways"},
}
_FOR_BOXES = ("source_pattern", "source_table", "group_pattern")
_FOR_TABLES = ("label_column", "source_column", "split_column", "missing_label", "columns", "encoding", "decimal")


def add_task_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("task")
    which = group.add_mutually_exclusive_group()
    which.add_argument("--task", help=f"{names_help('task')} (default: generated)")
    which.add_argument(
        "--data", help="your CSV, Excel, Parquet or JSON Lines file, folder of images or shards, or export of boxes"
    )
    group.add_argument("--data-dir", help="where named data sets are kept (default: $ADC_DATA_DIR or ~/.cache/adc-gym)")
    group.add_argument(
        "--model",
        help="head, cnn, plain-cnn, mlp, linear, a pretrained backbone, a detector, or module:attribute for a network "
        "or a scikit-learn estimator (default: cnn for small images, else head)",
    )
    add_metric(group)
    add_prices(group)
    add_data_options(parser.add_argument_group("with --data"), _DATA)


def add_prices(parser: Any) -> None:
    parser.add_argument("--prices", type=prices, help="SOURCE=PRICE,... per label; others cost 1")


def add_data_options(parser: Any, names: Iterable[str]) -> None:
    for name in names:
        parser.add_argument(f"--{name.replace('_', '-')}", **_DATA[name])


def task_from(arguments: argparse.Namespace) -> Any:
    """Builds the task and prints what was understood."""
    from adc_gym.envs.settings import read_request
    from adc_gym.experiments.arguments import pinned_device

    pinned_device(arguments.device, getattr(arguments, "ray", None))  # A wrong one is refused before any data is read.
    given = {name: value for name, value in vars(arguments).items() if name in _DATA and value is not None}
    changes = {"model": arguments.model, "metric": arguments.metric, "prices": arguments.prices}
    if arguments.data:
        task = _own_task(arguments.data, arguments.device, given, changes)
    else:
        from adc_gym.tasks.loading import load_task

        changes["image_size"] = given.pop("image_size", None)
        refuse(given, "needs --data")
        task = load_task(arguments.task or "generated", arguments.data_dir, device=arguments.device, **changes)
    print(read_request(task, settings_from(arguments)).task.describe(), end="\n\n", flush=True)
    return task


def _own_task(data: str, device: str | None, given: dict[str, Any], changes: dict[str, Any]) -> Any:
    from adc_gym.data.boxes.folder import read_boxes
    from adc_gym.tasks.from_table import task_from_table

    kind = given.get("kind")
    if kind in (None, "detection") and (boxes := read_boxes(data, required=bool(kind))):
        refuse([name for name in given if name in _FOR_TABLES], "is for tables; see docs/detection.md")
        from adc_gym.tasks.detection.build import task_from_boxes

        return task_from_boxes(boxes, device=device, **changes, **given)
    refuse([name for name in given if name in _FOR_BOXES], f"is for detection, and {data} has no boxes")
    return task_from_table(data, device=device, **changes, **given)


def refuse(options: Iterable[str], reason: str) -> None:
    """Raise if there is any."""
    first = next(iter(options), None)
    if first:
        raise InputError(f"--{first.replace('_', '-')} {reason}")
