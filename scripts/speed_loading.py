"""Time and peak memory of `adc run` on made-up tables and image folders of two sizes, ten times apart.

The run has a single update, so this is what it takes to start training, plus a small final test.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image


def write_table(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(count, 12)).round(4), columns=[f"x{i}" for i in range(12)])
    for name, size in [("shop", 500), ("colour", 12), ("size", 4), ("source", 10)]:
        frame[name] = pd.Categorical.from_codes(rng.integers(size, size=count), [f"{name} {i}" for i in range(size)])
    frame.assign(label=np.where(frame["x0"] > frame["x1"], "yes", "no")).to_csv(path, index=False)


def write_folder(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for group in range(20):
        (folder := path / f"camera {group // 5}" / f"class {group % 5}").mkdir(parents=True)
        Image.fromarray(rng.integers(256, size=(96, 96, 3), dtype=np.uint8)).save(buffer := io.BytesIO(), "JPEG")
        for index in range(count // 20):
            (folder / f"{index}.jpg").write_bytes(buffer.getvalue())


def timed(line: str) -> str:
    """The seconds and the peak memory of an `adc` command."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "adc_gym", *line.split()], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"adc {line} failed")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--images", type=int, default=100_000)
    arguments = parser.parse_args()
    for write, name, most in [(write_table, "rows.csv", arguments.rows), (write_folder, "images", arguments.images)]:
        for count in (most // 10, most):
            with tempfile.TemporaryDirectory() as scratch:
                write(Path(scratch, name), count)
                with contextlib.chdir(scratch):
                    print(f"{count:,} {name}: {timed(f'run --data {name} --steps 1 --updates 1')}")


if __name__ == "__main__":
    main()
