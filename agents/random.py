"""Rand-OGD's selection: a uniformly random source at every step."""

from adc_gym.agents import Context, Observation, candidates


class Random:
    estimator = "none"
    picker = "random"

    def reset(self, context: Context) -> None:
        self._rng = context.rng

    def act(self, observation: Observation) -> int:
        sources = candidates(observation)
        return int(sources[self._rng.integers(len(sources))])


make = Random
