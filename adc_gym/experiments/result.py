"""What one run leaves behind."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from adc_gym.errors import InputError
from adc_gym.learners.base import Learner
from adc_gym.learners.saved import TrainedModel
from adc_gym.tasks.metrics import Metric
from adc_gym.tasks.task import AnyTask


def worst_and_mean(scores: np.ndarray, metric: Metric) -> tuple[float, float]:
    """Over the measured sources only; NaN if there is none."""
    measured = scores[~np.isnan(scores)]
    if not len(measured):
        return np.nan, np.nan
    return float(metric.sign * (metric.sign * measured).min()), float(measured.mean())


@dataclass
class Result:
    """What one run achieved. It also has a field for each plain column of results.csv; see docs/results.md.

    Attributes:
        worst: The test score of the worst source.
        mean: The mean of the sources' test scores.
        scores: Each source's test score; None where it has no test items.
        counts: Labels bought per source.
        curve: Points along the run, each with `step`, `spent`, `worst`, `mean` and `best`.
        collected: The `id` and `source` of each item bought, in order of purchase.
        extras: Further columns of results.csv, such as `regret`.
    """

    task: str
    agent: str
    update: str
    picker: str
    seed: int
    budget: float
    labels: int
    spent: float
    metric: str
    worst: float
    mean: float
    seconds: float
    updates: int
    estimator: str
    diverged: bool
    scores: dict[str, float | None]
    counts: dict[str, int]
    curve: list[dict[str, float]] = field(repr=False)
    collected: dict[str, list[Any]] = field(repr=False)
    extras: dict[str, float] = field(default_factory=dict)
    open_model: Callable[[], TrainedModel] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def model(self) -> TrainedModel:
        """The `TrainedModel` at the end of the run."""
        assert self.open_model is not None, "the sweep that returns a result gives it a model"
        return self.open_model()

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}

    def row(self) -> dict[str, Any]:
        """This run's line of results.csv."""
        row = {name: value for name, value in self.to_json().items() if not isinstance(value, dict | list)}
        row |= self.extras
        row |= {f"score:{name}": score for name, score in self.scores.items()}
        return row | {f"labels:{name}": count for name, count in self.counts.items()}


def curve_point(step: int, spent: float, scores: np.ndarray, metric: Metric) -> dict[str, float]:
    worst, mean = worst_and_mean(scores, metric)
    best = metric.sign * float(np.fmax.reduce(metric.sign * scores))
    return {"step": step, "spent": spent, "worst": worst, "mean": mean, "best": best}


def make_result(
    task: AnyTask, learner: Learner, scores: np.ndarray, curve: list[dict[str, float]], **fields: Any
) -> Result:
    """A finished run, whose last point of `curve` is for `scores`."""
    if np.isnan(scores).all():
        raise InputError(f"the score {task.metric.name!r} is undefined on the test items of every source")
    names = task.source_names
    collected: dict[str, list[Any]] = {}
    ids = learner.collection.ids
    if ids:
        shown = ids if task.item_names is None else task.item_names[ids].tolist()
        collected = {
            "id": [each if isinstance(each, int) else str(each) for each in shown],
            "source": [names[source] for source in learner.collection.sources],
        }
    return Result(
        task=task.name,
        update=learner.recipe.rule.name,
        labels=int(learner.collection.index.counts.sum()),
        spent=curve[-1]["spent"],
        metric=task.metric.name,
        worst=curve[-1]["worst"],
        mean=curve[-1]["mean"],
        updates=learner.updates_done,
        diverged=learner.has_diverged(),
        scores={name: None if np.isnan(s) else s for name, s in zip(names, scores.tolist(), strict=True)},
        counts=dict(zip(names, learner.collection.index.counts.tolist(), strict=True)),
        curve=curve,
        collected=collected,
        **fields,
    )
