"""CPU seconds of the short commands on a small table, beside those of another checkout, such as the last release.

Both packages are copied and compiled first, as installing them would do. They take turns, on one thread.
"""

import argparse
import compileall
import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import adc_gym
from scripts.shared import commands
from scripts.shared.made_up_pool import fill_in, labels_of, make_pool

NUM_SOURCES = 2
LIBRARIES = ["pandas, torch", "pandas, torch, sklearn.tree"]  # What picking and training cannot do without.


def install(checkout: Path, folder: Path) -> None:
    shutil.copytree(checkout / "adc_gym", folder / "adc_gym", ignore=shutil.ignore_patterns("__pycache__", "agents"))
    shutil.copytree(checkout / "agents", folder / "adc_gym" / "agents")
    compileall.compile_dir(folder, quiet=1)


def measure(pool: pd.DataFrame, batch_size: int) -> dict[str, float]:
    """In the current folder."""

    def seconds_of(line: str) -> float:
        return commands.run_adc(line).cpu_seconds

    pool.to_csv("pool.csv", index=False)
    pool.assign(label=labels_of(pool)).to_csv("labelled.csv", index=False)
    seconds_of(f"campaign init c --data pool.csv --classes low,high --budget {5 * batch_size}")
    seconds = {}
    for batch in ("first", "second"):
        seconds[f"{batch} next"] = seconds_of(f"campaign next c --count {batch_size} --out batch.csv")
        fill_in("batch.csv")
        seconds[f"{batch} add"] = seconds_of("campaign add c batch.csv")
    seconds["next of another size"] = seconds_of(f"campaign next c --count {batch_size - 1} --out batch.csv")
    seconds["one-update run"] = seconds_of("run --data labelled.csv --steps 1 --updates 1")
    return seconds


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=lambda text: Path(text).resolve(), help="the root of the other checkout")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--batch", type=int, default=1000, help="items in a batch")
    parser.add_argument("--repeats", type=int, default=3, help="the medians are shown")
    arguments = parser.parse_args(argv)

    pool = make_pool(arguments.rows, NUM_SOURCES, np.random.default_rng(0))
    checkouts = {"other": arguments.other, "this": Path(adc_gym.__file__).parents[1]}
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in checkouts}
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        for name, checkout in checkouts.items():
            install(checkout, Path(scratch, name))
        for name in list(checkouts) * arguments.repeats:
            os.environ["PYTHONPATH"] = str(Path(scratch, name))
            with contextlib.chdir(tempfile.mkdtemp(dir=scratch)):
                runs[name].append(measure(pool, arguments.batch))
        table = pd.DataFrame({name: pd.DataFrame(own).median() for name, own in runs.items()})
        print(table.assign(ratio=table["this"] / table["other"]).round(2))
        for libraries in LIBRARIES:
            code = f"import gc; gc.disable(); import {libraries}; gc.freeze()"
            seconds = [commands.run_python("-c", code).cpu_seconds for _ in range(arguments.repeats)]
            print(f"Importing {libraries} alone: {np.median(seconds):.2f}")


if __name__ == "__main__":
    main()
