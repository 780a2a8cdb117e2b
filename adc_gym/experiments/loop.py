"""The one run loop: an agent plays an episode."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from adc_gym.agents import Agent, Context
from adc_gym.agents._making import AgentSpec, make_agent
from adc_gym.env import AdaptiveCollectEnv
from adc_gym.errors import InputError
from adc_gym.experiments.fingerprint import describe_code
from adc_gym.experiments.result import Result, curve_point, make_result, worst_and_mean
from adc_gym.names import name_of
from adc_gym.pickers._candidates import get_picker
from adc_gym.settings import AnyTask
from adc_gym.simulation import DataSimulation
from adc_gym.tasks.task import Task
from adc_gym.trained import ModelFiles, model_files

CURVE_POINTS = 10
_AGENTS_MAY_SET = ("estimator", "refresh_every", "subset_size")


def play(env: AdaptiveCollectEnv, agent: Agent, seed: int) -> Iterator[int]:
    """Run one episode, yielding the number of steps done after the warm-up and after each step."""
    observation, _ = env.reset(seed=seed)
    if hasattr(agent, "reset"):
        rng = np.random.default_rng([seed, 1])  # A stream apart from the environment's.
        agent.reset(
            Context(
                env.num_sources, env.settings.steps, env.episodes.prices.copy(), rng, env.episodes.simulation.view()
            )
        )
    yield 0
    for step in range(1, env.settings.steps + 1):
        observation, *_ = env.step(agent.act(observation))
        yield step


@dataclass(frozen=True)
class AgentRun:
    """A job for a sweep: one agent at one seed."""

    name: str
    agent: AgentSpec
    seed: int
    keywords: Mapping[str, Any]
    retrain: bool = False

    def make_env(self, task: AnyTask, agent: Agent, **changes: Any) -> AdaptiveCollectEnv:
        needs: dict[str, Any] = {"reward": False} | {name: getattr(agent, name, None) for name in _AGENTS_MAY_SET}
        given = {name: value for name, value in self.keywords.items() if value is not None}
        return AdaptiveCollectEnv(task, **needs | given | changes)

    def describe(self, task: AnyTask) -> dict[str, Any]:
        """The complete settings. Raises if the run could not start."""
        if self.retrain and not isinstance(task, Task):
            raise InputError("retraining needs a task on data; the generated task reports exact regret")
        agent = make_agent(self.agent)
        settings = self.make_env(task, agent, device="cpu").settings  # The run may be for another machine.
        return asdict(settings) | {
            "budget": float(settings.budget),
            "device": self.keywords["device"].partition(":")[0],
            "picker": settings.picker if settings.picker == "random" else describe_code(get_picker(settings.picker)),
            "agent": describe_code(agent),
        }

    def execute(self, task: AnyTask, advance: Callable[[float], object]) -> tuple[Result, ModelFiles]:
        agent = make_agent(copy.deepcopy(self.agent))  # No run inherits another's state.
        env = self.make_env(task, agent)
        episodes, settings = env.episodes, env.settings
        checkpoints = set(np.linspace(0, settings.steps, CURVE_POINTS + 1).round())
        curve, seconds, start = [], 0.0, time.perf_counter()
        for step in play(env, agent, self.seed):
            advance(step / settings.steps)
            if step in checkpoints:
                seconds += time.perf_counter() - start
                scores = episodes.simulation.test_scores(quick=not episodes.done)[0]
                curve.append(curve_point(step, float(episodes.total_spent[0]), scores, task.metric))
                start = time.perf_counter()

        simulation, extras = episodes.simulation, {}
        if not isinstance(simulation, DataSimulation):
            extras = {"regret": float(simulation.regret[0])}
        elif self.retrain:
            retrained = worst_and_mean(simulation.retrained_scores(self.seed), task.metric)
            extras = dict(zip(["retrained_worst", "retrained_mean"], retrained, strict=True))
        result = make_result(
            task,
            settings,
            simulation.learner,
            scores,
            curve,
            agent=self.name,
            picker=name_of(settings.picker),
            estimator=settings.estimator,
            seed=self.seed,
            seconds=seconds,
            extras=extras,
        )
        return result, model_files(env.task, env.model())
