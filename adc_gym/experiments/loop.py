"""The one run loop: an agent plays an episode."""

import copy
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from adc_gym.agents import Agent, AgentSpec, Context, make_agent, start_agent
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.core.state import Unstorable, load_object, save_object
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.envs.views import EpisodeView
from adc_gym.experiments.checkpoint import Checkpoint
from adc_gym.experiments.estimated import estimated_scores
from adc_gym.experiments.executors import Steps
from adc_gym.experiments.fingerprint import describe_code
from adc_gym.experiments.result import curve_point, make_result, worst_and_mean
from adc_gym.learners.reading import source_scores
from adc_gym.learners.saved import check_savable, model_files
from adc_gym.learners.trainer import train_from_scratch
from adc_gym.learners.training import plan_training, without_none
from adc_gym.money import UNIT
from adc_gym.names import name_of
from adc_gym.picking.candidates import get_picker
from adc_gym.tasks.task import AnyTask, require_data

CURVE_POINTS = 10
_AGENTS_MAY_SET = ("picker", "estimator", "refresh_every", "subset_size")
_RETRAINING_NEEDS_DATA = "retraining needs a task on data; the generated task reports exact regret"


def begin(env: AdaptiveCollectEnv, agent: Agent, seed: int) -> None:
    env.reset(seed=seed)
    episodes = env.episodes
    rng = np.random.default_rng([seed, 1])  # A stream apart from the environment's.
    view = EpisodeView(episodes.simulation)
    prices = episodes.ledger.prices / UNIT
    start_agent(agent, Context(env.num_sources, env.settings.steps, prices, rng, view, env.settings.estimator))


def play_on(env: AdaptiveCollectEnv, agent: Agent) -> Iterator[int]:
    """Finish an episode, yielding the number of steps done after each."""
    observation = env.observe()
    while not env.episodes.done:
        observation, *_ = env.step(agent.act(observation))
        yield env.episodes.steps_done


def play(env: AdaptiveCollectEnv, agent: Agent, seed: int) -> Iterator[int]:
    """Run one episode, yielding the number of steps done after the warm-up and after each step."""
    begin(env, agent, seed)
    yield 0
    yield from play_on(env, agent)


class MeasuredEpisode:
    """An agent's episode, with its learning curve and the time that its steps took."""

    def __init__(self, env: AdaptiveCollectEnv, agent: Agent, seed: int) -> None:
        self.env = env
        self.agent = agent
        self.curve: list[dict[str, float]] = []
        start = time.perf_counter()
        begin(env, agent, seed)
        self.seconds = time.perf_counter() - start
        check_savable(env.task, env.episodes.learner)
        self._measure()

    def finish(self, checkpoint: Checkpoint | None) -> Iterator[float]:
        """Yields the share done after each step."""
        num_steps = self.env.settings.steps
        measured_steps = set(np.linspace(0, num_steps, CURVE_POINTS + 1).round())
        start = time.perf_counter()
        for step in play_on(self.env, self.agent):
            self.seconds += time.perf_counter() - start
            yield step / num_steps
            if step in measured_steps:
                self._measure()
            if checkpoint:
                checkpoint.save_if_due(self.state_dict)
            start = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": self.env.episodes.state_dict(),
            "agent": save_object(self.agent),
            "curve": self.curve,
            "scores": self.scores,
            "seconds": self.seconds,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.episodes.load_state_dict(state["episodes"])
        load_object(self.agent, state["agent"])
        self.curve = state["curve"]
        self.scores = state["scores"]
        self.seconds = state["seconds"]

    def _measure(self) -> None:
        episodes = self.env.episodes
        self.scores = episodes.simulation.test_scores(quick=not episodes.done)[0]
        spent = float(episodes.ledger.total_spent[0])
        self.curve.append(curve_point(episodes.steps_done, spent, self.scores, self.env.task.metric))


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
        return AdaptiveCollectEnv(task, **needs | without_none(self.keywords) | changes)

    def describe(self, task: AnyTask) -> dict[str, Any]:
        """The complete settings. Raises if the run could not start."""
        if self.retrain:
            require_data(task, _RETRAINING_NEEDS_DATA)
        agent = make_agent(self.agent)
        settings = self.make_env(task, agent, device="cpu").settings  # The run may be for another machine.
        return asdict(settings) | {
            "budget": float(settings.budget),
            "device": self.keywords["device"].partition(":")[0],
            "picker": settings.picker if settings.picker == "random" else describe_code(get_picker(settings.picker)),
            "agent": describe_code(agent),
        }

    def execute(self, task: AnyTask, checkpoint: Checkpoint | None) -> Steps:
        episode = self._resume(task, checkpoint.load() if checkpoint else None)
        yield from episode.finish(checkpoint)
        env = episode.env
        extras = env.episodes.simulation.extras() | estimated_scores(env.episodes)
        if self.retrain:
            extras |= self._retrained_scores(env)
        result = make_result(
            env.task,
            env.episodes.learner,
            episode.scores,
            episode.curve,
            agent=self.name,
            picker=name_of(env.settings.picker),
            estimator=env.settings.estimator,
            budget=float(env.settings.budget),
            seed=self.seed,
            seconds=episode.seconds,
            extras=extras,
        )
        return result, model_files(env.task, env.episodes.learner)

    def _resume(self, task: AnyTask, state: Mapping[str, Any] | None) -> MeasuredEpisode:
        agent = make_agent(copy.deepcopy(self.agent))  # No run inherits another's state.
        episode = MeasuredEpisode(self.make_env(task, agent), agent, self.seed)
        if state is not None:
            try:
                episode.load_state_dict(state)
            except Unstorable:  # Starting again gives the same result.
                return self._resume(task, None)
        return episode

    def _retrained_scores(self, env: AdaptiveCollectEnv) -> dict[str, float]:
        """Those of a new model, trained by its own rule on everything that was collected."""
        task = require_data(env.task, _RETRAINING_NEEDS_DATA)
        settings = env.settings
        collection = env.episodes.learner.collection.as_bought()
        asked = {"updates": settings.updates, "precision": settings.precision, "device": settings.device}
        training = plan_training(task, len(collection), asked)
        learner = train_from_scratch(
            replace(env.episodes.learner.recipe, rule=training.update), collection, training.updates, self.seed
        )
        with PrivateRandomness(0, settings.device).active():
            scores = source_scores(learner, task.test, env.num_sources, exact=True)
        worst, mean = worst_and_mean(scores, task.metric)
        return {"retrained_worst": worst, "retrained_mean": mean}
