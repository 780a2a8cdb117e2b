"""Thompson sampling on fresh difficulty."""

import numpy as np

from adc_gym.agents import Context, Observation, best


class Thompson:
    """Draws each source's difficulty from Beta(1 + s n d, 1 + s n (1 - d)) and takes the highest.

    d is the fresh difficulty and n its support. `strength`, s, is how many coin flips an item is worth.
    """

    estimator = "fresh"

    def __init__(self, strength: float = 1.0) -> None:
        self.strength = strength

    def reset(self, context: Context) -> None:
        self._rng = context.rng

    def act(self, observation: Observation) -> int:
        difficulty = np.clip(observation["loss"], 0, 1)
        flips = self.strength * observation["support"]
        return best(self._rng.beta(1 + flips * difficulty, 1 + flips * (1 - difficulty)), observation)


make = Thompson
