"""Upper-confidence-bound selection (Zang et al., equations 7 and 8)."""

import math

import numpy as np

from adc_gym.agents import Context, Observation, best


class Ucb:
    """Takes the highest loss + C sqrt(alpha ln t / (2 n)), for the n items collected from the source.

    Args:
        bound: C, the paper's bound on the loss.
        alpha: At least 1/2 for the paper's guarantee.
    """

    def __init__(self, bound: float = 1.0, alpha: float = 0.5) -> None:
        self.bound = bound
        self.alpha = alpha

    def reset(self, context: Context) -> None:
        self._round = 0

    def upper_bounds(self, observation: Observation, t: int) -> np.ndarray:
        radius = self.bound * np.sqrt(self.alpha * math.log(t) / (2 * np.maximum(observation["counts"], 1)))
        return np.where(observation["support"] > 0, observation["loss"] + radius, np.inf)

    def act(self, observation: Observation) -> int:
        self._round += 1
        return best(self.upper_bounds(observation, self._round), observation)


make = Ucb
