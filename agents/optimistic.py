"""Optimism about how the model does on each source's new items."""

import math

import numpy as np

from adc_gym.agents import Context, Observation, best

_LEAST_LEVEL = 0.01
_TINY = 1e-12


class Optimistic:
    """Takes the highest fresh difficulty + `caution` sqrt(d (1 - d) ln t / (2 n)).

    d is the highest difficulty seen, at most a half, so the bonus shrinks with the errors. n is the
    support, which fades while a source is not bought from, so every source is looked at again.
    t counts purchases.
    """

    estimator = "fresh"

    def __init__(self, caution: float = 0.7) -> None:
        self.caution = caution

    def reset(self, context: Context) -> None:
        self._purchases = 1

    def act(self, observation: Observation) -> int:
        self._purchases += int(observation["buying"][0])
        loss = observation["loss"]
        support = np.maximum(observation["support"], _TINY)
        level = float(np.clip(loss.max(), _LEAST_LEVEL, 0.5))
        radius = np.sqrt(level * (1 - level) * math.log(self._purchases) / (2 * support))
        return best(loss + self.caution * radius, observation)


make = Optimistic
