"""Seconds for each feature with 2, 10 and 200 sources, on a small and a large made-up table.

Every run buys 2,000 labels and makes 1,000 updates. The command line's time includes starting Python and reading.
"""

import argparse
import contextlib
import tempfile
import time

import numpy as np
import pandas as pd
from speed_loading import timed

import adc_gym

SETTINGS = {"budget": 2000, "updates": 1000}
AGENTS = ["default", "equal", "ucb", "thompson", "greedy", "learning-curve", "ppo"]


def seconds(call, *arguments, **keywords) -> str:
    start = time.perf_counter()
    call(*arguments, **keywords)
    return f"{time.perf_counter() - start:.1f}"


def measure(rows: int, sources: int, agents: list[str]) -> dict[str, str]:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 20)).round(3)).add_prefix("x")
    frame = frame.assign(label=frame.iloc[:, :5].idxmax(axis=1), source=rng.integers(sources, size=rows))
    frame.to_csv("data.csv", index=False)
    found = {"task_from_table": seconds(adc_gym.task_from_table, "data.csv")}
    task = adc_gym.task_from_table("data.csv")
    found |= {f"run, {agent}": seconds(adc_gym.run, task, agent, **SETTINGS) for agent in agents}
    found["run, margin picker"] = seconds(adc_gym.run, task, picker="margin", **SETTINGS)
    found["pool, badge"] = seconds(adc_gym.pool, task, ["badge"], seeds=[0], **SETTINGS)
    found["run, generated task"] = seconds(adc_gym.run, adc_gym.GeneratedTask(sources), "ucb")
    found["adc run"] = timed("run --data data.csv --budget 2000 --updates 1000")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", default=",".join(AGENTS))
    agents, table = parser.parse_args().agents.split(","), {}
    adc_gym.run("digits", updates=1, steps=1)  # Imports are not timed.
    for rows, sources in [(10_000, 2), (10_000, 10), (10_000, 200), (500_000, 10)]:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            table[f"{rows:,} rows, {sources} sources"] = measure(rows, sources, agents)
    print(pd.DataFrame(table).to_string())


if __name__ == "__main__":
    main()
