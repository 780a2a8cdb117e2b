"""CPU seconds and peak memory on made-up tables and folders of photographs, each in two sizes ten times apart.

Tables go through `adc run`. Photographs also go through Python and a campaign, each way with an empty feature cache.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np
import pandas as pd
from PIL import Image

import adc_gym
from scripts.shared import commands
from scripts.shared.arguments import names

NUM_NUMBER_COLUMNS = 12
NUM_CATEGORIES = {"shop": 500, "colour": 12, "size": 4, "source": 10}
NUM_WIDE_ROWS = 100
NUM_CAMERAS = 4
NUM_CLASSES = 5
IMAGE_SIZE = (160, 120)
PATCHES_SHAPE = (6, 8, 3)  # An image is a blur of so many random colours.
NUM_BATCHES = 2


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


def write_images(path: Path, num_images: int, share_of_copies: float) -> None:
    """The brighter an image, the higher its class."""
    rng = np.random.default_rng(0)
    for camera, label in np.ndindex(NUM_CAMERAS, NUM_CLASSES):
        folder = path / f"camera{camera}" / f"class{label}"
        folder.mkdir(parents=True)
        files = [folder / f"camera{camera}-{index}.jpg" for index in range(num_images // (NUM_CAMERAS * NUM_CLASSES))]
        for index, file in enumerate(files):
            if index and rng.random() < share_of_copies:
                shutil.copy(files[rng.integers(index)], file)
            else:
                patches = rng.integers(20 * label, 20 * label + 170, PATCHES_SHAPE, np.uint8)
                Image.fromarray(patches).resize(IMAGE_SIZE, Image.Resampling.BILINEAR).save(file)


def figures(cpu_seconds: float, gigabytes: float) -> str:
    return f"{cpu_seconds:.1f} s, {gigabytes:.2f} GB"


def timed_adc(line: str) -> str:
    usage = commands.run_adc(line)
    return figures(usage.cpu_seconds, usage.gigabytes)


def data_options(data: Path, budget: int, model: str | None) -> str:
    return f"--data {data} --budget {budget}" + (f" --model {model}" if model else "")


def through_adc_run(data: Path, budget: int, model: str | None) -> dict[str, str]:
    return {"adc run": timed_adc(f"run {data_options(data, budget, model)}")}


def through_campaign(data: Path, budget: int, model: str | None) -> dict[str, str]:
    """Each batch is half of the budget, and the first is labelled from its paths."""
    classes = ",".join(f"class{label}" for label in range(NUM_CLASSES))
    reading = f"--classes {classes} --no-labels --source-pattern camera[0-9]+"
    next_batch = f"campaign next c --count {budget // NUM_BATCHES} --out"
    usage = {"campaign init": timed_adc(f"campaign init c {data_options(data, budget, model)} {reading}")}
    usage["campaign next"] = timed_adc(f"{next_batch} first.csv")
    batch = pd.read_csv("first.csv")
    batch.assign(label=batch["item_id"].str.extract("(class[0-9]+)")[0]).to_csv("first.csv", index=False)
    usage["campaign add"] = timed_adc("campaign add c first.csv")
    usage["campaign next again"] = timed_adc(f"{next_batch} second.csv")
    return usage


def through_python(data: Path, budget: int, model: str | None) -> dict[str, str]:
    """In a new process, which has loaded no model yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(python_steps, data, budget, model).result()


def python_steps(data: Path, budget: int, model: str | None) -> dict[str, str]:
    """Each step's own time. The run starts from the same items as the environment, so it finds their features."""
    usage = {}

    @contextlib.contextmanager
    def step(name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / commands.KILOBYTES_PER_GIGABYTE
        usage[name] = figures(time.process_time() - start, gigabytes)

    read = adc_gym.task_from_table  # This imports torch, which belongs to no step.
    with step("task_from_table"):
        task = read(data, model=model)
    with step("first batch"):
        gymnasium.make("AdaptiveCollect-v0", task=task, budget=budget, reward=False).reset(seed=0)
    with step("rest of the run"):
        adc_gym.run(task, budget=budget)
    return usage


WAYS = {"python": through_python, "run": through_adc_run, "campaign": through_campaign}


@contextlib.contextmanager
def empty_folder_and_cache() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        patch.dict(os.environ, ADC_CACHE_DIR=str(Path(scratch, "cache"))),
    ):
        yield


def two_sizes(largest: int) -> list[int]:
    return [largest // 10, largest] if largest else []


def report_tables(write: Callable[[Path, int], None], unit: str, largest: int) -> None:
    for count in two_sizes(largest):
        with empty_folder_and_cache():
            write(Path("data.csv"), count)
            print(f"{count:,} {unit}, adc run: {timed_adc('run --data data.csv')}", flush=True)


def report_images(arguments: argparse.Namespace) -> None:
    for count in two_sizes(arguments.images):
        with tempfile.TemporaryDirectory() as data:
            write_images(Path(data), count, arguments.copies)
            for way in arguments.ways:
                with empty_folder_and_cache():
                    for step, usage in WAYS[way](Path(data), arguments.budget, arguments.model).items():
                        print(f"{count:,} images, {step}: {usage}", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 leaves this part out, as for the next two")
    parser.add_argument("--columns", type=int, default=10_000)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--budget", type=int, default=250, help="for the images")
    parser.add_argument("--model", help="a pretrained encoder for the images, in place of the default")
    parser.add_argument("--copies", type=float, default=0, help="the share of the images that repeat another")
    parser.add_argument("--ways", type=names, default=",".join(WAYS), help="in which the images are used")
    arguments = parser.parse_args(argv)
    report_tables(write_table, "rows", arguments.rows)
    report_tables(write_wide_table, "columns", arguments.columns)
    report_images(arguments)


if __name__ == "__main__":
    main()
