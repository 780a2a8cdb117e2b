"""Options that several commands share."""

import argparse
import re
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from adc_gym.names import builtin_names

T = TypeVar("T")
_MOST_SEEDS_IN_RANGE = 10_000


def comma_list(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    def parse_all(text: str) -> list[T]:
        return [parse(part.strip()) for part in text.split(",") if part.strip()]

    parse_all.__name__ = f"comma-separated {parse.__name__}"  # argparse quotes it in errors.
    return parse_all


def names_help(kind: str) -> str:
    return f"{', '.join(builtin_names(kind))}, or module:attribute"


_SETTINGS: dict[str, tuple[type, str]] = {
    "budget": (float, "all labels, the warm-up included; in money if sources have prices"),
    "protocol": (str, "paper: the paper's schedule, model and update rule"),
    "update": (str, "the update rule that all runs share; see docs/agents.md"),
    "picker": (str, f"which items of the chosen source: {names_help('picker')} (default: diverse)"),
    "updates": (int, "gradient steps in all"),
    "learning_rate": (float, "in place of the update rule's own"),
    "batch_size": (int, "items per gradient step"),
    "thaw_at": (float, "for detectors: the share of the updates after which the backbone trains too"),
    "augment": (str, "for images: auto, shift, mirror, auto-mirror or none, in place of the update rule's own"),
    "purchase_size": (int, "labels per purchase"),
    "buy_every": (int, "steps from one purchase to the next"),
    "updates_per_step": (int, "gradient steps per step"),
    "steps": (int, "steps in an episode"),
    "estimator": (str, "what fills the observed loss (default: what the agent asks for)"),
    "refresh_every": (int, "steps between re-scorings of collected items"),
    "subset_size": (int, "most items re-scored per source"),
    "device": (str, "cpu, cuda, cuda:1, ... (default: auto, the faster for the task)"),
    "precision": (str, "auto (bfloat16 where it is faster) or float32"),
    "capture": (bool, "on a GPU, replay a network's update as a CUDA graph; see docs/gpu.md"),
}


def add_settings(parser: argparse.ArgumentParser, names: tuple[str, ...] = tuple(_SETTINGS)) -> None:
    group = parser.add_argument_group("settings (defaults follow from the task)")
    for name in names:
        kind, text = _SETTINGS[name]
        reading: dict[str, Any] = {"action": "store_const", "const": True} if kind is bool else {"type": kind}
        group.add_argument(f"--{name.replace('_', '-')}", help=text, **reading)


def settings_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in _SETTINGS}


def add_metric(parser: Any) -> None:
    parser.add_argument(
        "--metric",
        help="accuracy, balanced-accuracy, macro-f1, auc, recall:CLASS, f1:CLASS, rmse or mae (default: accuracy, or "
        "balanced-accuracy where one class dominates; rmse for numbers)",
    )


def seeds(text: str) -> list[int]:
    """Numbers and ranges, such as `0-9,20`. A range includes its end."""
    listed: list[int] = []
    for part in comma_list(str)(text):
        ends = re.fullmatch(r"(\d+)-(\d+)", part)
        span = range(int(ends[1]), int(ends[2]) + 1) if ends else [int(part)]
        if not span or span[_MOST_SEEDS_IN_RANGE:]:
            raise argparse.ArgumentTypeError(f"the range {part} must rise, over at most {_MOST_SEEDS_IN_RANGE:,} seeds")
        listed += span
    return listed


def add_seeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=seeds, default="0,1,2", help="a list, or a range like 0-9 (default: 0,1,2)")


def add_sweep_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", help="results folder; finished runs in it are kept (default: new, in adc-results/)")
    group.add_argument("--workers", type=int, help="processes to use (default: one per core; a GPU's runs share one)")
    group.add_argument("--export", choices=["coco", "yolo"], help="for detection: write each run's images and boxes")
    group.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster instead")


def sweep_options_from(arguments: argparse.Namespace) -> dict[str, Any]:
    out = arguments.out or Path("adc-results", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    return {
        "out": out,
        "workers": arguments.workers,
        "ray": arguments.ray,
        "export": arguments.export,
        "progress": True,
    }
