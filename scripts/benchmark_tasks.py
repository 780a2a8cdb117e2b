"""The benchmark tasks by name, shared by the scripts here. docs/benchmarks.md lists their files."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from adc_gym import task_from_boxes, task_from_table
from adc_gym.data.vision import data_root
from adc_gym.tasks.loading import load_task
from adc_gym.tasks.task import Task

# The traffic set's videos, grouped by their names alone.
CAMERAS = {"1-8": range(1, 9), "10-16": range(10, 17), "test": ["test", "test2", "test3"]}


def load(name: str, data_dir: Path | None, *, validation: bool = False) -> Task:
    """`validation` tests on a part of the pool instead, for tuning without touching the test split."""
    root = data_root(data_dir)
    if name == "cifar10" and (root / "cifar10/train.parquet").exists():
        task = task_from_table(root / "cifar10/train.parquet", test_data=root / "cifar10/test.parquet")
    elif name in ("digit-domains", "noisy-digits"):
        task = task_from_table(root / "digit_domains.parquet")
    elif name == "adult":
        columns = {"label_column": "income", "source_column": ["race", "sex"]}
        task = task_from_table(root / "adult_train.csv", test_data=root / "adult_test.csv", **columns)
    elif name == "abalone":
        task = task_from_table(root / "abalone.csv", label_column="rings", source_column="sex")
    elif name == "sentences":
        task = task_from_table(root / "sentiment_sentences.csv", source_column="domain")
    elif name == "traffic":
        videos = pd.DataFrame([(f"{video}_mp4", source) for source, own in CAMERAS.items() for video in own])
        table = videos.set_axis(["image", "source"], axis=1)
        task = task_from_boxes(root / "traffic", source_pattern="^[^-]+", source_table=table)
    else:
        task = load_task(name, root)
    if validation:
        pool, held = task.pool.hold_out(0.3, most=1000)
        task = replace(task, pool=pool, test=held)
    return replace(with_noise(task, "usps") if name == "noisy-digits" else task, name=name)


def with_noise(task: Task, source: str) -> Task:
    """Redraw half of a source's training labels uniformly at random."""
    rng, labels = np.random.default_rng(0), np.array(task.pool.labels)
    ids = task.pool.ids[task.pool.sources == task.source_names.index(source)]
    redrawn = rng.permutation(ids)[: len(ids) // 2]
    labels[redrawn] = rng.integers(len(task.classes), size=len(redrawn))
    return replace(task, pool=replace(task.pool, labels=labels))


def make_parser(description: str | None, num_seeds: int = 5) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-dir", type=Path, help="default: $ADC_DATA_DIR")
    parser.add_argument("--out", type=Path, default=Path("adc-results/benchmarks"), help="runs here are reused")
    parser.add_argument("--seeds", type=int, default=num_seeds, help="how many, from 0")
    return parser
