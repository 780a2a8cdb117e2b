"""Image classification with each class as a source."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adc_gym.data.split import Split
from adc_gym.data.vision import read_split
from adc_gym.tasks.models import image_model
from adc_gym.tasks.objectives import Classification
from adc_gym.tasks.task import Task

# The paper's two classification schedules. The rest of `protocol="paper"` is in settings.py.
# Scoring all of 10,000 items in each of 20,000 rounds is out of reach, hence the subset.
MNIST_SCHEDULE = {"budget": 2000, "steps": 1000, "purchase_size": 8, "buy_every": 4}
CIFAR_SCHEDULE = {
    "budget": 10_000,
    "steps": 20_000,
    "purchase_size": 32,
    "buy_every": 60,
    "subset_size": 32,
    "augment": "auto-mirror",
}


def class_task(name: str, pool: Split, test: Split, classes: Sequence[str], paper: Mapping[str, Any]) -> Task:
    shape = pool.first_input().shape[1:]
    return Task(
        name,
        tuple(classes),
        pool,
        test,
        Classification(classes=tuple(classes)),
        image_model("cnn", shape, len(classes)),
        budget=paper["budget"],
        sources_are_labels=True,
        # Batch norm cannot learn from the paper's batches, which hold one class each.
        paper={**paper, "model": image_model("plain-cnn", shape, len(classes))},
    )


def torchvision_task(name: str, dataset: str, data_dir: str | Path | None, paper: Mapping[str, Any]) -> Task:
    pool, classes = read_split(dataset, data_dir, train=True)
    test, _ = read_split(dataset, data_dir, train=False)
    return class_task(name, pool, test, classes, paper)
