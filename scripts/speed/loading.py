"""Time and peak memory of `adc run` on made-up tables and image folders of two sizes, ten times apart.

The run has a single update, so this is what it takes to start training, plus a small final test.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from scripts.shared import commands

NUM_NUMBER_COLUMNS = 12
NUM_CATEGORIES = {"shop": 500, "colour": 12, "size": 4, "source": 10}
NUM_WIDE_ROWS = 100
NUM_CAMERAS = 4
NUM_CLASSES = 5
IMAGE_SHAPE = (96, 96, 3)


def write_table(path: Path, num_rows: int) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(num_rows, NUM_NUMBER_COLUMNS)).round(4)).add_prefix("x")
    for column, count in NUM_CATEGORIES.items():
        categories = [f"{column} {code}" for code in range(count)]
        table[column] = pd.Categorical.from_codes(rng.integers(count, size=num_rows), categories)
    table["label"] = np.where(table["x0"] > table["x1"], "yes", "no")
    table.to_csv(path, index=False)


def write_wide_table(path: Path, num_columns: int) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(NUM_WIDE_ROWS, num_columns - 1)).round(4)).add_prefix("x")
    table["label"] = np.where(table["x0"] > 0, "yes", "no")
    table.to_csv(path, index=False)


def write_images(path: Path, num_images: int) -> None:
    rng = np.random.default_rng(0)
    for camera, label in np.ndindex(NUM_CAMERAS, NUM_CLASSES):
        folder = path / f"camera {camera}" / f"class {label}"
        folder.mkdir(parents=True)
        for index in range(num_images // (NUM_CAMERAS * NUM_CLASSES)):  # All differ, or they would be copies.
            Image.fromarray(rng.integers(256, size=IMAGE_SHAPE, dtype=np.uint8)).save(folder / f"{index}.jpg")


def report(write: Callable[[Path, int], None], name: str, largest: int) -> None:
    for count in (largest // 10, largest):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            write(Path(name), count)
            usage = commands.run_adc(f"run --data {name} --steps 1 --updates 1")
        print(f"{count:,} {name}: {usage}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=10_000)
    parser.add_argument("--images", type=int, default=100_000)
    arguments = parser.parse_args(argv)
    report(write_table, "rows.csv", arguments.rows)
    report(write_wide_table, "columns.csv", arguments.columns)
    report(write_images, "images", arguments.images)


if __name__ == "__main__":
    main()
