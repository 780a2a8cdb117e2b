"""The real tasks that the `ppo` agent is trained on. None of their data is in the suite."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from adc_gym import linear_task, load_task, task_from_arrays, task_from_table
from adc_gym.tasks.linear import LinearTask
from adc_gym.tasks.task import Task
from scripts.shared.datasets import load

IMAGE_SIDE = 14
MOST_IMAGES = 12_000


def images(name: str, root: Path) -> Task:
    return task_from_table(root / f"{name}.parquet", model="linear", image_size=IMAGE_SIDE)


def adult(label: str, sources: list[str], root: Path) -> Task:
    frame = pd.read_csv(root / "adult_train.csv")
    kind = "regression" if frame[label].dtype.kind == "i" else "classification"
    return task_from_table(frame, label_column=label, source_column=sources, kind=kind)


def clustered(name: str, num_clusters: int, root: Path) -> Task:
    """Clusters of similar images as the sources. Each has a few classes of its own."""
    pool = load_task(name, root).pool.sample(MOST_IMAGES)
    index = np.arange(len(pool))
    pixels = pool.take_inputs(index)[..., ::2, ::2].flatten(1).float().numpy()
    clusters = KMeans(num_clusters, random_state=0).fit_predict(pixels)
    return task_from_arrays(pixels, pool.take_labels(index), clusters, kind="classification")


def classes_apart(root: Path) -> Task:
    """Each domain's digits count as classes of its own, so the sources share none."""
    pool = images("digit_domains", root).pool.sample(MOST_IMAGES)
    index = np.arange(len(pool))
    labels = [f"{source}-{digit}" for source, digit in zip(pool.sources, pool.take_labels(index).tolist(), strict=True)]
    return task_from_arrays(pool.take_inputs(index).flatten(1).float(), labels, pool.sources)


SETS: dict[str, Callable[[Path], Task]] = {
    "digit-domains": partial(images, "digit_domains"),
    "digits-apart": classes_apart,
    "numerals": partial(images, "numerals"),
    "scanned-digits": partial(load, "scanned-digits"),
    "mnist": partial(clustered, "mnist", 12),
    "fashion-mnist": partial(clustered, "fashion-mnist", 6),
    "abalone": partial(load, "abalone"),
    "adult-income": partial(adult, "income", ["race", "sex"]),
    "adult-occupation": partial(adult, "occupation", ["relationship"]),
    "adult-marriage": partial(adult, "marital-status", ["education"]),
    "adult-age": partial(adult, "age", ["relationship"]),
}


def training_task(name: str, root: Path) -> LinearTask:
    task = SETS[name](root)
    return linear_task(replace(task, name=name))
