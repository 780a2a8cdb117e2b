"""Training a new model in the ordinary way: all the items from the first update."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from adc_gym.learning.collection import Collection
from adc_gym.learning.devices import PrivateRandomness
from adc_gym.learning.learner import Learner
from adc_gym.learning.rules import UpdateRule
from adc_gym.tasks.objectives import Objective
from adc_gym.tasks.task import ModelFactory


@dataclass(frozen=True)
class Trainer:
    """All that is needed to train from scratch. It holds no data."""

    model: ModelFactory
    objective: Objective
    rule: UpdateRule
    device: torch.device
    allow_bfloat16: bool = True

    def start(self, collection: Collection, num_updates: int, seed: int) -> Learner:
        return Learner(
            self.model,
            self.objective,
            collection,
            self.rule,
            num_updates=num_updates,
            seed=seed,
            allow_bfloat16=self.allow_bfloat16,
        )

    def fit(self, collection: Collection, num_updates: int, seed: int, trust: np.ndarray | None = None) -> Learner:
        """No item is ever new to such a model, so it has no noise model; `trust` may weigh the positions instead."""
        with PrivateRandomness(seed, self.device).active():
            learner = replace(self, rule=replace(self.rule, robust=False)).start(collection, num_updates, seed)
            learner.trust = None if trust is None else torch.from_numpy(trust).float().to(self.device)
            learner.train(0, num_updates)
        return learner

    def trial(
        self, train: tuple[Tensor, Tensor], check: tuple[Tensor, Tensor], num_updates: int, seed: int
    ) -> np.ndarray:
        """Train on one set of (inputs, labels), and return the difficulty of each item of another."""
        count = len(train[1])
        collection = Collection(np.array([count + len(check[1])]), self.device)
        collection.add(0, np.arange(count), *train)
        learner = self.fit(collection, num_updates, seed)
        collection.add(0, np.arange(count, collection.shelves.capacity), *check)
        return np.fmin(learner.assess(np.arange(count, len(collection)))[1], 1)
