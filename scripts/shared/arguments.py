"""The command-line options that most scripts have."""

import argparse
from pathlib import Path
from typing import Any

RESULTS = Path("adc-results/benchmarks")


def make_parser(description: str | None, *, num_seeds: int = 5, out: Path = RESULTS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-dir", type=Path, help="default: $ADC_DATA_DIR")
    parser.add_argument("--out", type=Path, default=out, help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=num_seeds, help="how many, from 0")
    parser.add_argument("--workers", type=int, help="processes; default: one per core")
    return parser


def add_run_size(parser: argparse.ArgumentParser, *, budget: int | None = None, updates: int | None = None) -> None:
    """Adds --budget and --updates. None leaves the choice to the task or the protocol."""
    parser.add_argument("--budget", type=int, default=budget, help="labels in a run")
    parser.add_argument("--updates", type=int, default=updates, help="gradient steps in a run")


def run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `adc_gym.compare` or `adc_gym.pool` that `make_parser` and `add_run_size` stand for."""
    return {
        "seeds": range(arguments.seeds),
        "workers": arguments.workers,
        "budget": arguments.budget,
        "updates": arguments.updates,
    }


def names(text: str) -> list[str]:
    """An argument such as `equal,ucb`."""
    return text.split(",")


def table_sizes(text: str) -> list[tuple[int, int]]:
    """An argument such as `10000x2,500x10`, as pairs of rows and sources."""
    pairs = [size.split("x") for size in text.split(",")]
    return [(int(rows), int(sources)) for rows, sources in pairs]
