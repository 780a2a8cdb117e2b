"""From what a user gives to an agent."""

import inspect
from collections.abc import Callable
from typing import Any

from adc_gym.agents import Agent
from adc_gym.errors import InputError
from adc_gym.names import resolve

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
