"""The suite's data sets as linear tasks."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from adc_gym import linear_task, task_from_arrays
from adc_gym.tasks.linear import LinearTask
from scripts.shared.suite import SUITE


def suite_task(name: str, root: Path, **options: int | None) -> LinearTask:
    """With the suite's budget. Photographs and texts are given as the scikit-learn rival's embeddings."""
    entry = SUITE[name]
    frame = pd.read_parquet(entry.path(root))
    if "image" in frame or "text" in frame:
        embeddings = entry.rival.embeddings(frame, entry.path(root))
        columns = [embeddings, frame["label"].to_numpy(), frame["source"].to_numpy()]
        is_test = (frame["split"] == "test").to_numpy()
        test = tuple(column[is_test] for column in columns)
        task = task_from_arrays(*(column[~is_test] for column in columns), test=test, metric=entry.metric)
    else:
        task = entry.task(root)
    return linear_task(replace(task, name=name, budget=entry.budget), **options)
