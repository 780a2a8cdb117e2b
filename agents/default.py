"""The recommended agent: a source's share of the spending follows its loss, within bounds."""

import numpy as np

from adc_gym.agents import Context, Observation, best
from adc_gym.agents.optimistic import Optimistic

_TINY = 1e-12


class Default:
    """A source's claim is a power of its loss, and the next purchase goes where least was spent for the claim.

    Where labels help, the loss falls. Where they do not, whatever the cause, the spending still grows, so that source
    cannot keep the lead. Where there is no pool estimate, as when classes are the sources, it acts as `optimistic`.

    Args:
        caution: That of `optimistic`.
        least_share: About the least that a source gets, as a multiple of an equal split.
        most_share: About the most.
    """

    estimator = "pool"

    def __init__(
        self, caution: float = 0.7, power: float = 2.0, least_share: float = 0.5, most_share: float = 2.0
    ) -> None:
        self.power = power
        self.least_share = least_share
        self.most_share = most_share
        self._optimistic = Optimistic(caution)

    def reset(self, context: Context) -> None:
        self._has_pool_estimate = context.estimator == "pool"
        self._optimistic.reset(context)

    def act(self, observation: Observation) -> int:
        if not self._has_pool_estimate:
            return self._optimistic.act(observation)
        claims = np.maximum(observation["loss"].astype(float), _TINY) ** self.power
        shares = np.clip(claims / claims.mean(), self.least_share, self.most_share)
        return best(shares / np.maximum(observation["spent"], _TINY), observation)


make = Default
