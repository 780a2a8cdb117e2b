"""Real items as a few fixed features under a linear head, which is light enough for many episodes at once."""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.data.encoders import Encoder
from adc_gym.data.split import Split
from adc_gym.tasks.generated import GeneratedTask, half_squared_error
from adc_gym.tasks.metrics import Metric
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.objectives import Objective

_LARGEST_ROOT_MEAN_SQUARE = 1.5  # Of an item's features. One outlier in a batch would make OGD diverge.
_LEAST_PROBABILITY = 1e-4


def summed_half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return half_squared_error(outputs, targets).sum(1)


def as_logits_of_classes(outputs: Tensor) -> Tensor:
    """Least squares on one-hot targets estimates probabilities, which may fall below zero."""
    return outputs.clamp(min=_LEAST_PROBABILITY).log()


def mean_and_spread(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Over the items of labels with the shape (..., items, outputs). Labels that never vary get a spread of 1."""
    spread = labels.std(-2, correction=0)
    return labels.mean(-2), spread.where(spread > 0, 1)


class Projection(nn.Module):
    """From inputs to whitened principal components, followed by a constant 1. A missing input counts as the mean."""

    def __init__(self, num_inputs: int, num_features: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(num_inputs, dtype=torch.float32))
        self.components = nn.Buffer(torch.zeros(num_inputs, num_features - 1, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        centred = inputs.flatten(1)[:, : len(self.mean)].float() - self.mean
        features = centred.nan_to_num(0, 0, 0) @ self.components
        excess = features.square().mean(1, keepdim=True).sqrt() / _LARGEST_ROOT_MEAN_SQUARE
        return nn.functional.pad(features / excess.clamp(min=1), (0, 1), value=1)


class ProjectedLinear(nn.Module):
    """One episode's model as it is saved. It takes the inputs of the task that the features were made from."""

    def __init__(self, num_inputs: int, num_features: int, num_outputs: int, has_classes: bool) -> None:
        super().__init__()
        self.projection = Projection(num_inputs, num_features)
        self.weight = nn.Parameter(torch.zeros(num_outputs, num_features, dtype=torch.float32))
        self.has_classes = has_classes

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.projection(inputs) @ self.weight.T
        return as_logits_of_classes(outputs) if self.has_classes else outputs


@dataclass(frozen=True, eq=False)
class RewardMoments:
    """The reward split, as all that a linear model's loss on it depends on. Targets are standardised if numbers.

    Attributes:
        products: Each source's mean of (x, y) x^T, shape (sources, d + outputs, d).
        squares: Each source's mean of |y|^2.
        label_mean: What was taken from the labels, per output.
        label_spread: What they were then divided by.
    """

    products: Tensor
    squares: Tensor
    label_mean: Tensor
    label_spread: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class LinearTask:
    """Made by `linear_task`. Each reset draws an episode's sources, their order, and the order of their items.

    So `source_names` only numbers the actions, and `drawn_from` has the names in the data.

    Attributes:
        rows: The items on sale as rows (x, y), where y is one-hot or the label itself.
        row_sources: Each row's source, as an index into `drawn_from`.
        test: The test items, with their features as inputs.
    """

    name: str
    drawn_from: tuple[str, ...]
    num_sources: int
    rows: Tensor
    row_sources: np.ndarray
    reward: RewardMoments
    test: Split
    projection: Projection
    objective: Objective
    budget: float
    sources_are_labels: bool
    encoder: Encoder | None

    item_names = None
    paper = None  # Its defaults are the paper's Algorithm 1 already.
    prices = GeneratedTask.prices
    defaults = MappingProxyType[str, Any]({**GeneratedTask.defaults, "picker": "random"})
    simulation = "adc_gym.envs.linear_simulation:LinearSimulation"
    is_batched = True

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(f"source {k}" for k in range(self.num_sources))

    @property
    def metric(self) -> Metric:
        return self.objective.metric

    @property
    def classes(self) -> tuple[str | int, ...] | None:
        return self.objective.classes or None

    @property
    def num_features(self) -> int:
        return self.projection.components.shape[1] + 1

    @property
    def num_outputs(self) -> int:
        return self.rows.shape[1] - self.num_features

    @property
    def model(self) -> Architecture:
        sizes = {
            "num_inputs": len(self.projection.mean),
            "num_features": self.num_features,
            "num_outputs": self.num_outputs,
            "has_classes": bool(self.classes),
        }
        return Architecture("projected-linear", sizes)

    def sizes_within(self, budget: float) -> np.ndarray:
        """An upper bound, since the sources are not drawn yet."""
        return np.full(self.num_sources, int(budget))

    def with_network(self) -> "LinearTask":
        return self

    def describe(self) -> str:
        return (
            f"{self.name}: a linear head on {self.num_features} features, "
            f"with {self.num_sources} of {len(self.drawn_from)} sources in each episode"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "LinearTask":
        return self  # Gymnasium deep-copies an environment's keywords; a task is never changed.

    def __repr__(self) -> str:
        return f"LinearTask({self.name!r}, {self.num_sources} sources, {len(self.rows)} items)"
