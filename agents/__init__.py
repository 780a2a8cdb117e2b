"""Agents choose the next source. Each file here is one agent and defines `make`.

Always import them as `adc_gym.agents`.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from adc_gym.errors import InputError
from adc_gym.names import resolve

if TYPE_CHECKING:  # Listing the agents must not import torch.
    from torch import Tensor

Observation = Mapping[str, np.ndarray]
Items = tuple["Tensor", "Tensor"]


class View(Protocol):
    """A read-only view of the episode. Tensors are copies, and no method leads to a label not yet bought."""

    def collected(self, source: int, first: int = 0) -> Items:
        """A source's inputs and labels in order of arrival, from place `first` on."""

    def bought_inputs(self, source: int, first: int = 0) -> "Tensor":
        """`collected` without the labels. In a campaign it goes on with the items that are still out."""

    def upcoming(self, source: int) -> "Tensor":
        """The inputs of a source's next purchase. With a picker, or in a campaign, they are a sample like them."""

    def embedder(self) -> Callable[["Tensor"], "Tensor"]:
        """A function from inputs to the features of the model as it is now. Later training does not change it."""

    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        """Briefly train a new model on `train`, and return the difficulty of each item of `check`."""


@dataclass(frozen=True)
class Context:
    """What an agent may know about an episode beyond the observation.

    Attributes:
        num_sources: K.
        num_steps: The length of the episode.
        prices: The price of a label from each source, shape (K,).
        rng: The agent's own generator, seeded from the run's seed.
        view: The collected data and the model, for agents that need more than the observation.
        estimator: What fills the observed loss. It is `fresh` where `pool` was asked for and cannot be had.
    """

    num_sources: int
    num_steps: int
    prices: np.ndarray
    rng: np.random.Generator
    view: View | None = None
    estimator: str | None = None

    def state_dict(self) -> dict[str, Any]:
        """For an agent that keeps its context: the rest is given anew each time."""
        return dict(self.rng.bit_generator.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state


class Agent(Protocol):
    """An agent is any object with these methods. `reset` may be left out if it keeps no state.

    Optional attributes `estimator`, `refresh_every` and `subset_size` say how the observed `loss` should
    be filled, and `picker` how items are chosen. The user's settings win over them.

    Between a campaign's commands and in checkpoints, its attributes are stored for it: numbers, arrays, tensors,
    generators, containers of those, and objects that `reset` makes. An agent with other state defines `state_dict` and
    `load_state_dict`.
    """

    def reset(self, context: Context) -> None:
        """Start an episode and forget the last one."""

    def act(self, observation: Observation) -> int:
        """The index of the next source."""


AgentSpec = str | Agent | Callable[[], Agent]


def make_agent(spec: AgentSpec) -> Agent:
    """From a name, a class, a factory or an agent."""
    agent: Any = resolve("agent", spec) if isinstance(spec, str) else spec
    if inspect.isclass(agent) or (callable(agent) and not hasattr(agent, "act")):
        try:
            agent = agent()
        except TypeError as error:
            raise InputError(f"cannot build the agent {spec!r} without arguments: {error}") from error
    if not callable(getattr(agent, "act", None)):
        raise InputError(f"{spec!r} is not an agent: it needs a method act(observation)")
    return agent


def start_agent(agent: Agent, context: Context) -> None:
    if hasattr(agent, "reset"):
        agent.reset(context)


def candidates(observation: Observation) -> np.ndarray:
    """The sources worth choosing: those that can sell if this step buys, else those with data to train on."""
    return np.flatnonzero(observation["available"] if observation["buying"][0] else observation["counts"])


def best(values: np.ndarray, observation: Observation) -> int:
    """The candidate with the highest value; the first, on a tie."""
    sources = candidates(observation)
    return int(sources[values[sources].argmax()])
