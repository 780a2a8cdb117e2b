"""A read-only view of an episode, for agents that need more than the observation. It leads to no hidden label."""

import numpy as np
from torch import Tensor

from adc_gym.core.collection import Items
from adc_gym.core.state import Stateful
from adc_gym.envs.simulation import Simulation
from adc_gym.learners.reading import Embedder


class EpisodeView(Stateful):
    """`adc_gym.agents.View` on the first episode of a simulation. It has no state of its own."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation

    def collected(self, source: int, first: int = 0) -> Items:
        return self._simulation.collection.of_source(source, first)

    def bought_inputs(self, source: int, first: int = 0) -> Tensor:
        return self.collected(source, first)[0]

    def upcoming(self, source: int) -> Tensor:
        return self._simulation.upcoming(source)

    def embedder(self) -> Embedder:
        return Embedder(self._simulation.learner.snapshot())

    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        return self._simulation.trial(train, check, seed)
