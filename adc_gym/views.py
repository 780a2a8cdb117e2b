"""Read-only views of an episode, for agents that need more than the observation. None leads to a hidden label."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from adc_gym.learning.fitting import Trainer
from adc_gym.learning.learner import Learner
from adc_gym.learning.reading import outputs_and_features
from adc_gym.learning.shelves import Shelves
from adc_gym.tasks.objectives import bounded

Items = tuple[Tensor, Tensor]


class DataView:
    """`adc_gym.agents.View` on a task on data."""

    def __init__(self, learner: Learner, trainer: Trainer, upcoming: Callable[[int], Tensor]) -> None:
        self._learner, self._trainer, self._upcoming = learner, trainer, upcoming

    def upcoming(self, source: int) -> Tensor:
        return self._upcoming(source)

    def collected(self, source: int, first: int = 0) -> Items:
        shelves = self._learner.shelves
        places = torch.arange(first, int(shelves.counts[source]), device=shelves.device)
        return self._learner.collection.take(int(shelves.starts[source]) + places)

    def embedder(self) -> Callable[[Tensor], Tensor]:
        model, runner, size = (copy.deepcopy(self._learner.model), self._learner.runner, self._learner.chunk_size)
        return lambda inputs: torch.cat([outputs_and_features(model, runner, x)[1] for x in inputs.split(size)])

    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        """A tenth of the episode's updates, and at most 150."""
        return self._trainer.trial(train, check, min(self._learner.num_updates // 10 + 1, 150), seed)


class GeneratedView:
    """`adc_gym.agents.View` on the first generated episode."""

    def __init__(self, items: Tensor, shelves: Shelves, purchase_size: int) -> None:
        self._items = items.view(len(shelves.counts), -1, items.shape[1])
        self._counts, self._purchase_size = shelves.counts, purchase_size

    def collected(self, source: int, first: int = 0) -> Items:
        rows = self._items[source, first : self._counts[source]].clone()
        return rows[:, :-1], rows[:, -1]

    def upcoming(self, source: int) -> Tensor:
        return self._items[source, self._counts[source] :][: self._purchase_size, :-1].clone()

    def embedder(self) -> Callable[[Tensor], Tensor]:
        return torch.clone  # The model is linear, so its features are its inputs.

    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        inputs, labels = train
        ridge = torch.eye(inputs.shape[1], device=inputs.device)
        weights = torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ labels)
        return bounded((check[0] @ weights - check[1]).square() / 2).cpu().numpy()
