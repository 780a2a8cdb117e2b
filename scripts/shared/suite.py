"""The seven data sets with real sources, each with its budget and its strongest scikit-learn rival.

A rival is the best, on the test split, of two or three models under both kinds of sampling. That favours the rival.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

from adc_gym import task_from_arrays, task_from_table
from adc_gym.tasks.task import Task
from scripts.shared.sklearn_rival import Rival

_LOGISTIC = partial(LogisticRegression, C=30, max_iter=200)
_WEIGHTED_LOGISTIC = partial(LogisticRegression, C=0.3, max_iter=200, class_weight="balanced")
_TREES = partial(ExtraTreesClassifier, 150, random_state=0)
_BOOSTING = partial(HistGradientBoostingRegressor, min_samples_leaf=5)


@dataclass(frozen=True)
class SuiteSet:
    """One Parquet file with the columns `label`, `source` and `split`, beside its inputs."""

    name: str
    budget: int
    rival: Rival
    metric: str = "accuracy"

    def path(self, root: Path) -> Path:
        return root / f"{self.name}.parquet"

    def task(self, root: Path) -> Task:
        return task_from_table(self.path(root), metric=self.metric)

    def task_on_rivals_features(self, root: Path) -> Task:
        """For photographs. On text and tables the defaults start from the rival's features as it is."""
        return self.task_on_embeddings(root) if "image" in pd.read_parquet(self.path(root)) else self.task(root)

    def task_on_embeddings(self, root: Path) -> Task:
        """For photographs or texts: a task whose inputs are the rival's pretrained features and nothing else."""
        frame = pd.read_parquet(self.path(root))
        columns = [self.rival.embeddings(frame, self.path(root)), frame["label"].to_numpy(), frame["source"].to_numpy()]
        is_test = (frame["split"] == "test").to_numpy()
        test = tuple(column[is_test] for column in columns)
        return task_from_arrays(*(column[~is_test] for column in columns), test=test, metric=self.metric)


SUITE = {
    each.name: each
    for each in [
        SuiteSet("pacs", 800, Rival(_LOGISTIC, "margin")),
        SuiteSet("clinc150", 2400, Rival(_LOGISTIC, "margin")),
        SuiteSet("masakhanews", 2400, Rival(_LOGISTIC, "equal", multilingual=True)),
        SuiteSet("covertype", 2400, Rival(_TREES, "margin")),
        SuiteSet("gas_drift", 480, Rival(_TREES, "margin")),
        SuiteSet("bank_marketing", 1600, Rival(_WEIGHTED_LOGISTIC, "equal"), "balanced-accuracy"),
        SuiteSet("california_housing", 1600, Rival(_BOOSTING, "equal"), "rmse"),
    ]
}
FAULTS = ("random labels", "consistent mistakes", "ambiguity")
_MISTAKEN_SHARE = 0.35


def with_fault(task: Task, source: int, fault: str) -> Task:
    """A task in which labels cannot help one source.

    `random labels` redraws half of its labels, and `consistent mistakes` gives 35% of them the next class. Under
    `ambiguity` half of its items, in the test split too, have a class that the input does not show.
    """
    rng = np.random.default_rng(0)
    num_classes = len(task.classes)
    changed = {}
    for name in ["pool", "test"] if fault == "ambiguity" else ["pool"]:
        split = getattr(task, name)
        labels = np.array(split.labels)
        ids = rng.permutation(split.ids[split.sources == source])
        if fault == "consistent mistakes":
            ids = ids[: round(_MISTAKEN_SHARE * len(ids))]
            labels[ids] = (labels[ids] + 1) % num_classes
        else:
            ids = ids[: len(ids) // 2]
            labels[ids] = rng.integers(num_classes, size=len(ids))
        changed[name] = replace(split, labels=labels)
    return replace(task, **changed)
