"""Random least-squares problems whose minimax optimum is known by construction."""

from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
from torch import Tensor

from adc_gym.errors import require_count
from adc_gym.tasks.metrics import Metric
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.objectives import Loss, Objective, mean_loss


@dataclass(frozen=True)
class Problems:
    """N problems. Source k gives x ~ N(0, I) and y = x . weights_k + noise_k e, with e ~ N(0, 1).

    Under the loss (theta . x - y)^2 / 2, source k's true loss is
    (|theta - weights_k|^2 + noise_k^2) / 2.

    Attributes:
        weights: Shape (N, K, d).
        noise: Shape (N, K).
        optimum: The theta with the lowest worst-source true loss, shape (N, d).
        value: That loss, shape (N,).
    """

    weights: np.ndarray
    noise: np.ndarray
    optimum: np.ndarray
    value: np.ndarray


def half_squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).square() / 2


@dataclass(frozen=True)
class _ExactRegression(Objective):
    """Generated labels are never doubted, and their losses need no unit."""

    metric: Metric = Metric("loss", partial(mean_loss, half_squared_error), higher_is_better=False)
    loss: Loss = half_squared_error

    kind = "regression"

    def chance_losses(self, outputs: Tensor, labels: Tensor, bought: Tensor) -> None:
        return None


@dataclass(frozen=True)
class GeneratedTask:
    """A least-squares problem that is made anew at each reset, as docs/environment.md describes.

    It is the default task, so its defaults are part of `AdaptiveCollect-v0`: changing one needs a new version.
    """

    num_sources: int = 5
    num_features: int = 5

    name = "generated"
    budget = 2000
    sources_are_labels = False
    classes = None
    encoder = None
    item_names = None
    paper = None  # Its defaults are the paper's Algorithm 1 already.
    prices = MappingProxyType[str, float]({})
    objective = _ExactRegression()
    metric = objective.metric
    simulation = "adc_gym.envs.generated_simulation:GeneratedSimulation"
    is_batched = True
    defaults = MappingProxyType[str, Any](
        {
            "update": "ogd",
            "purchase_size": 8,
            "least_updates": 0,
            "updates_per_label": 0,
            "updates_per_purchase": 1,
            "stretch": 1,
        }
    )

    def __post_init__(self) -> None:
        require_count("num_sources", self.num_sources, 2)
        require_count("num_features", self.num_features)

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(f"source {k}" for k in range(self.num_sources))

    @property
    def model(self) -> Architecture:
        return Architecture("linear", {"in_features": self.num_features, "out_features": 1, "bias": False})

    def sizes_within(self, budget: float) -> np.ndarray:
        """No source runs dry."""
        return np.full(self.num_sources, int(budget))

    def with_network(self) -> "GeneratedTask":
        return self

    def describe(self) -> str:
        return f"generated: least squares on {self.num_features} features from {self.num_sources} sources"

    def draw(self, num_problems: int, rng: np.random.Generator) -> Problems:
        """Draw problems in which one hard source pulls against the rest.

        The hard source and a random set of others tie for the worst loss at the optimum, and a convex
        combination of their gradients there is zero. Those are the optimality conditions.
        """
        shape = (num_problems, self.num_sources)

        def directions(count: int) -> np.ndarray:
            return _unit(rng.standard_normal((num_problems, count, self.num_features)))

        optimum = 0.5 * directions(1)
        pulls = _unit(directions(1) + 0.9 * directions(self.num_sources))
        pulls *= rng.uniform(0.4, 1.0, (*shape, 1))
        tied = rng.random(shape) < 0.3
        tied[:, :2] = True
        shares = (tied * rng.uniform(0.2, 1.0, shape))[:, 1:]
        resultant = np.einsum("nk,nkd->nd", shares / shares.sum(1, keepdims=True), pulls[:, 1:])
        pulls[:, 0] = -rng.uniform(0.5, 1.0, (num_problems, 1)) * resultant

        distance = (pulls**2).sum(2)
        level = distance.max(1, keepdims=True) + rng.uniform(0.05, 0.3, (num_problems, 1))
        noise = np.sqrt((level - distance) * np.where(tied, 1.0, rng.uniform(0.0, 0.6, shape)))
        shuffle = np.arange(num_problems)[:, None], rng.random(shape).argsort(1)
        return Problems((optimum + pulls)[shuffle], noise[shuffle], optimum[:, 0], level[:, 0] / 2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
