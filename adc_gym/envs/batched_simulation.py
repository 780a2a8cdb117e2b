"""What the simulations of generated and linear tasks share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.collection import Items
from adc_gym.envs.settings import Settings
from adc_gym.envs.simulation import Simulation
from adc_gym.errors import InputError
from adc_gym.estimates.estimators import Estimator
from adc_gym.learners.least_squares import RowCollection
from adc_gym.tasks.objectives import bounded

MAX_VALUES = 2**29  # All items are drawn at reset; this many take 2 GB.


def require_room(num_values: int, per_source: str) -> None:
    if num_values > MAX_VALUES:
        raise InputError(
            f"episodes x sources x {per_source} may be at most {MAX_VALUES:,} on this task; "
            "lower the budget or the number of environments"
        )


class BatchedSimulation(Simulation):
    """N linear models whose items are all drawn at reset, and whose mean losses have a closed form."""

    collection: RowCollection
    _closed_form: Estimator
    _capacity: int  # The positions that each source has.

    @classmethod
    def num_reserved(cls, task: Any, settings: Settings) -> np.ndarray:
        if settings.picker != "random":
            raise InputError("generated and linear tasks draw their items at random; a picker needs a task on data")
        return np.zeros(task.num_sources, np.int64)

    def make_estimator(self) -> Estimator:
        settings = self.settings
        if settings.estimator == "empirical" and settings.refresh_every == 1 and settings.subset_size is None:
            return self._closed_form
        return super().make_estimator()

    def upcoming(self, source: int) -> Tensor:
        amount = min(self.settings.purchase_size, self._size_of(source) - self.collection.index.counts[source])
        inputs, _ = self.collection.take(self._next_positions(np.array([source]), amount)[0])
        return inputs.clone()  # The rows that it is cut from also hold the labels.

    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        """Ridge regression."""
        inputs, labels = train
        check_inputs, check_labels = check
        ridge = torch.eye(inputs.shape[1], device=inputs.device)
        weights = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ labels)
        return bounded(self.learner.objective.loss(check_inputs @ weights, check_labels)).cpu().numpy()

    def _size_of(self, source: int) -> int:
        return self._capacity

    def _next_positions(self, sources: np.ndarray, amount: int) -> Tensor:
        """Those of each source's next items, shape (sources, amount)."""
        index = self.collection.index
        firsts = index.starts[sources] + index.counts[sources]
        return torch.from_numpy(firsts[:, None] + np.arange(amount)).to(index.device)
