"""A task on real data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from adc_gym.data.split import Split
from adc_gym.tasks.objectives import Metric, Objective

ModelFactory = Callable[[], nn.Module]


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """Sources, a model and an objective.

    Attributes:
        name: Shown in results.
        source_names: One per source, in the order of the actions.
        pool: The items on sale. Their labels are hidden until bought.
        test: The items that results are reported on.
        objective: The per-item loss and per-source score.
        model: Builds an untrained model.
        prices: Price per label by source name. Sources left out cost 1.
        budget: The budget when the user names none.
        sources_are_labels: Whether choosing a source reveals the label.
        paper: The settings of `protocol="paper"` on this task.
    """

    name: str
    source_names: tuple[str, ...]
    pool: Split
    test: Split
    objective: Objective
    model: ModelFactory
    prices: Mapping[str, float] = field(default_factory=dict)
    budget: float = 2000
    sources_are_labels: bool = False
    paper: Mapping[str, Any] = field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        return self.objective.metric

    @property
    def sizes(self) -> np.ndarray:
        """The number of items on sale in each source."""
        return np.bincount(self.pool.sources, minlength=len(self.source_names))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Task":
        return self  # Gymnasium deep-copies an environment's keywords; a task is never changed.

    def __repr__(self) -> str:
        return f"Task({self.name!r}, {len(self.source_names)} sources, {len(self.pool)} items)"
