"""What it means to do well on an item. Kinds of task differ only here and in their models."""

from collections.abc import Sequence

from adc_gym.tasks.metrics import METRICS, get_metric
from adc_gym.tasks.objectives.base import (
    ChanceLosses,
    Loss,
    Objective,
    absolute_error,
    bounded,
    cross_entropy,
    mean_loss,
    squared_error,
)
from adc_gym.tasks.objectives.classification import Classification, WithLogits
from adc_gym.tasks.objectives.regression import Regression

__all__ = [
    "ChanceLosses",
    "Classification",
    "Loss",
    "Objective",
    "Regression",
    "WithLogits",
    "absolute_error",
    "bounded",
    "cross_entropy",
    "mean_loss",
    "objective_for",
    "squared_error",
]


def objective_for(classes: Sequence[str | int], metric_name: str) -> Objective:
    """`classes` is empty for regression."""
    metric = get_metric(metric_name, classes)
    if classes:
        return Classification(metric, classes=tuple(classes))
    return Regression(metric, absolute_error if metric is METRICS["mae"] else squared_error)
