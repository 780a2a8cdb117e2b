"""The benchmark tasks by name. docs/measured/README.md lists their files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from adc_gym import load_task, task_from_table
from adc_gym.data.locations import data_root
from adc_gym.tasks.models import Architecture, image_model
from adc_gym.tasks.task import Task
from scripts.shared.box_sets import BOX_SETS

DIGIT_DOMAINS = "digit_domains.parquet"
TUNING_SEEDS = [100, 101]
VALIDATION_SHARE = 0.3
MOST_VALIDATION_ITEMS = 1000  # Per source.


def load(
    name: str,
    data_dir: Path | None,
    *,
    validation: bool = False,
    image_size: int | None = None,
    model: str | None = None,
) -> Task:
    """A task by name.

    Args:
        validation: Test on a part of the pool instead, for tuning without touching the test split.
        image_size: For the detection tasks.
        model: Likewise.
    """
    task = _read(name, data_root(data_dir), image_size, model)
    if validation:
        task = for_tuning(task)
    if name == "noisy-digits":
        task = _with_noise(task, "usps")
    return replace(task, name=name)


def for_tuning(task: Task) -> Task:
    """With a part of the pool in place of the test split."""
    pool, held_out = task.pool.hold_out(VALIDATION_SHARE, most=MOST_VALIDATION_ITEMS)
    return replace(task, pool=pool, test=held_out)


def plain(task: Task) -> Task:
    """With the shallow CNN, the papers' augmentation and random items. Studies of one part keep the others so."""
    defaults = {**task.defaults, "picker": "random"}
    if not isinstance(task.model, Architecture) or task.model.builder != "cnn":
        return replace(task.with_network(), defaults=defaults)
    model = image_model("shallow-cnn", task.model.arguments["shape"], len(task.classes))
    return replace(task, model=model, defaults=defaults | {"augment": "auto-mirror"})


def _read(name: str, root: Path, image_size: int | None, model: str | None) -> Task:
    if name == "cifar10" and (root / "cifar10/train.parquet").exists():
        return task_from_table(root / "cifar10/train.parquet", test_data=root / "cifar10/test.parquet")
    if name in ("digit-domains", "noisy-digits"):
        return task_from_table(root / DIGIT_DOMAINS)
    if name == "numerals":
        return task_from_table(root / "numerals.parquet")
    if name == "adult":
        return task_from_table(
            root / "adult_train.csv",
            test_data=root / "adult_test.csv",
            label_column="income",
            metric="accuracy",
            source_column=["race", "sex"],
        )
    if name == "abalone":
        return task_from_table(root / "abalone.csv", label_column="rings", source_column="sex")
    if name == "sentences":
        return task_from_table(root / "sentiment_sentences.csv", source_column="domain")
    if name in BOX_SETS:
        return BOX_SETS[name](root, image_size, model)
    return load_task(name, root, image_size=image_size, model=model)


def _with_noise(task: Task, source: str) -> Task:
    """Redraw half of a source's training labels uniformly at random."""
    rng = np.random.default_rng(0)
    labels = np.array(task.pool.labels)
    ids = task.pool.ids[task.pool.sources == task.source_names.index(source)]
    redrawn = rng.permutation(ids)[: len(ids) // 2]
    labels[redrawn] = rng.integers(len(task.classes), size=len(redrawn))
    return replace(task, pool=replace(task.pool, labels=labels))
