"""Decaying epsilon-greedy selection (Zang et al., equations 5 and 6)."""

import math

from adc_gym.agents import Context, Observation, best, candidates


class EpsilonGreedy:
    """Explores with probability (alpha K ln t / (2 n))^(1/3) / 2, else takes the highest loss.

    n is the number of items collected, the paper's M (t - 1). The first round always explores.
    """

    def __init__(self, alpha: float = 0.5) -> None:
        self.alpha = alpha

    def reset(self, context: Context) -> None:
        self._rng = context.rng
        self._round = 0

    def epsilon(self, t: int, num_sources: int, num_items: float) -> float:
        return 1.0 if t == 1 else (self.alpha * num_sources * math.log(t) / (2 * num_items)) ** (1 / 3) / 2

    def act(self, observation: Observation) -> int:
        self._round += 1
        counts = observation["counts"]
        if self._rng.random() < self.epsilon(self._round, len(counts), float(counts.sum())):
            return int(self._rng.choice(candidates(observation)))
        return best(observation["loss"], observation)


make = EpsilonGreedy
