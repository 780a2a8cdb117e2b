"""Agents choose the next source. Each file here is one agent and defines `make`.

Always import them as `adc_gym.agents`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

Observation = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Context:
    """What an agent may know about an episode beyond the observation.

    Attributes:
        num_sources: K.
        num_steps: The length of the episode.
        prices: The price of a label from each source, shape (K,).
        rng: The agent's own generator, seeded from the run's seed.
    """

    num_sources: int
    num_steps: int
    prices: np.ndarray
    rng: np.random.Generator


class Agent(Protocol):
    """Any object with these methods; `reset` may be left out if it keeps no state.

    Optional attributes `estimator`, `refresh_every` and `subset_size` say how the observed `loss` should
    be filled.
    """

    def reset(self, context: Context) -> None:
        """Start an episode and forget the last one."""

    def act(self, observation: Observation) -> int:
        """The index of the next source."""


def candidates(observation: Observation) -> np.ndarray:
    """The sources worth choosing: those that can sell if this step buys, else those with data to train on."""
    return np.flatnonzero(observation["available"] if observation["buying"][0] else observation["counts"])


def best(values: np.ndarray, observation: Observation) -> int:
    """The candidate with the highest value; the first, on a tie."""
    sources = candidates(observation)
    return int(sources[values[sources].argmax()])
