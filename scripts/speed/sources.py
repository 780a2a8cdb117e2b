"""Seconds for each feature with 2, 10 and 200 sources, on a small and a large made-up table.

Every run buys 2,000 labels and makes 1,000 updates. The command line's time includes starting Python and reading.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import adc_gym
from scripts.shared import commands
from scripts.shared.arguments import add_run_size, names, table_sizes

AGENTS = "default,equal,ucb,thompson,greedy,learning-curve,ppo"
SIZES = "10000x2,10000x10,10000x200,500000x10"
NUM_COLUMNS = 20
NUM_CLASSES = 5


def seconds(call: Callable[..., object], *arguments: Any, **keywords: Any) -> str:
    start = time.perf_counter()
    call(*arguments, **keywords)
    return f"{time.perf_counter() - start:.1f}"


def make_table(num_rows: int, num_sources: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(num_rows, NUM_COLUMNS)).round(3)).add_prefix("x")
    table["label"] = table.iloc[:, :NUM_CLASSES].idxmax(axis=1)
    table["source"] = rng.integers(num_sources, size=num_rows)
    return table


def measure(num_sources: int, arguments: argparse.Namespace) -> dict[str, str]:
    """On data.csv in the current folder."""
    settings = {"budget": arguments.budget, "updates": arguments.updates}
    times = {"task_from_table": seconds(adc_gym.task_from_table, "data.csv")}
    task = adc_gym.task_from_table("data.csv")
    for agent in arguments.agents:
        times[f"run, {agent}"] = seconds(adc_gym.run, task, agent, **settings)
    times["run, margin picker"] = seconds(adc_gym.run, task, picker="margin", **settings)
    times["pool, badge"] = seconds(adc_gym.pool, task, ["badge"], seeds=[0], **settings)
    times["run, generated task"] = seconds(adc_gym.run, adc_gym.GeneratedTask(num_sources), "ucb")
    usage = commands.run_adc(f"run --data data.csv --budget {arguments.budget} --updates {arguments.updates}")
    times["adc run"] = str(usage)
    return times


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=names, default=AGENTS)
    parser.add_argument("--sizes", type=table_sizes, default=SIZES, help="ROWSxSOURCES,...")
    add_run_size(parser, budget=2000, updates=1000)
    arguments = parser.parse_args(argv)

    adc_gym.run("digits", updates=1, steps=1)  # Imports are not timed.
    columns = {}
    for num_rows, num_sources in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            make_table(num_rows, num_sources).to_csv("data.csv", index=False)
            columns[f"{num_rows:,} rows, {num_sources} sources"] = measure(num_sources, arguments)
    print(pd.DataFrame(columns).to_string())


if __name__ == "__main__":
    main()
