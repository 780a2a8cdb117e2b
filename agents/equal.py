"""The even, random split: the control that every adaptive agent has to beat."""

from adc_gym.agents import Context, Observation, best, candidates


class Equal:
    """Buys from the available source with the least spent, and rotates on steps that do not buy."""

    estimator = "none"
    picker = "random"

    def reset(self, context: Context) -> None:
        self._turn = -1

    def act(self, observation: Observation) -> int:
        if observation["buying"][0]:
            return best(-observation["spent"], observation)
        sources = candidates(observation)
        self._turn += 1
        return int(sources[self._turn % len(sources)])


make = Equal
