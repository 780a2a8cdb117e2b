"""Min-max active sampling (after Abernethy et al., 2022): the source that does worst on held-out items."""

import numpy as np

from adc_gym.agents import Context, Observation, best, candidates


class Greedy:
    """A quarter of the labels bought are held out, and charged like any other.

    With probability `explore` it takes a random source instead, so that an unlucky first estimate ends.
    """

    estimator = "held-out"

    def __init__(self, explore: float = 0.1) -> None:
        self.explore = explore

    def reset(self, context: Context) -> None:
        self._rng = context.rng

    def act(self, observation: Observation) -> int:
        if self._rng.random() < self.explore:
            return int(self._rng.choice(candidates(observation)))
        return best(np.where(observation["support"] > 0, observation["loss"], np.inf), observation)


make = Greedy
