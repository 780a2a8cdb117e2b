"""The measurements that reach into a running episode, which the public API keeps closed."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from adc_gym import Campaign, GeneratedTask, Rambo
from adc_gym.agents import make_agent
from adc_gym.campaign.store import transaction
from adc_gym.campaign.stored_log import read_left_out
from adc_gym.core.collection import Collection
from adc_gym.experiments.loop import AgentRun, play
from adc_gym.experiments.pool_run import PoolEpisode
from adc_gym.learners.reading import ModelCandidates, candidates_of, source_scores
from adc_gym.learners.trainer import train_from_scratch
from adc_gym.learners.training import plan_training
from adc_gym.picking.candidates import apply_picker, get_picker
from adc_gym.rambo.selector import NUM_PSEUDO_LABELLED, GreedySearch, by_margin
from adc_gym.rambo.utility import UtilityModel
from adc_gym.tasks.task import Task


def final_scores(task: Task, agent: str, seed: int, **settings: Any) -> np.ndarray:
    """Each source's test score after the episode that `adc_gym.run` plays, without the cost of its learning curve."""
    player = make_agent(agent)
    env = AgentRun(agent, agent, seed, settings, retrain=False).make_env(task, player)
    for _ in play(env, player, seed):
        pass
    return env.test_scores()


def whole_pool_scores(task: Task) -> np.ndarray:
    """Each source's test score for a model of all the pool's labels."""
    training = plan_training(task, len(task.pool), {"device": "cpu"})
    collection = Collection(task.sizes, training.device)
    collection.add_from(task.pool, np.arange(len(task.pool)))
    learner = train_from_scratch(training.recipe(task, task.pool), collection, training.updates, 0)
    return source_scores(learner, task.test, len(task.source_names))


def left_out_probabilities(campaign: Campaign) -> pd.DataFrame:
    """The head's leave-one-out probabilities of each class, by item id."""
    with transaction(campaign.folder) as store:
        items, outputs = read_left_out(store)
        return pd.DataFrame(outputs.double().softmax(1).numpy(), store.items(items, images=False)["id"])


def buy_without_training(env: gymnasium.Env, source: int, count: int) -> None:
    """Put items straight into the collection, free of charge."""
    env.unwrapped.episodes.simulation.deliver(np.array([source]), np.array([count]))


def true_losses(envs: Any) -> tuple[np.ndarray, np.ndarray]:
    """For a `BatchedEnv`: the losses behind its reward, shape (N, K), and a level to set them against, shape (N,).

    The level is a generated task's optimum, and a linear task's worst loss.
    """
    simulation = envs.episodes.simulation
    if isinstance(envs.episodes.task, GeneratedTask):
        return simulation.true_losses(simulation.learner.last), simulation.problems.value
    return simulation.reward_losses, simulation.reward_losses.max(1)


class SharedRound:
    """One pool round in which several pickers share the first model, its margins and RAMBO's utility samples.

    RAMBO's validation items are off the market for all of them.
    """

    def __init__(
        self, task: Task, settings: Mapping[str, Any], rambo: Rambo, *, initial: int, extra: int, seed: int
    ) -> None:
        self._task = task
        self._settings = settings
        self._initial = initial
        self._seed = seed
        episode = self._new_episode(extra)
        self._learner = episode.fit(final=False)
        validation = episode.free_validation(rambo.validation_size)
        self.num_free_labels = len(episode.free)
        self._unlabelled = episode.unlabelled()
        rng = np.random.default_rng([seed, 0])
        self._by_margin = self._unlabelled[by_margin(self._candidates(self._unlabelled), len(self._unlabelled), rng)]
        pool_features = self._candidates(self._unlabelled[:NUM_PSEUDO_LABELLED]).features()
        self._search = GreedySearch(self._learner, validation, pool_features, rng)
        self._samples = self._search.samples(rambo.num_trainings, extra, rng)

    def score(self, picker: str | Rambo, count: int) -> float:
        """The mean test score over the sources of a new model, after the picker has added `count` labels."""
        episode = self._new_episode(count)
        episode.buy(self._pick(picker, count), episode.left)
        return np.nanmean(episode.test_scores(episode.fit(final=True)))

    def _pick(self, picker: str | Rambo, count: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, 1])
        if picker == "margin":
            return self._by_margin[:count]
        if isinstance(picker, str):
            return self._unlabelled[apply_picker(get_picker(picker), self._candidates(self._unlabelled), count, rng)]
        shortlist = self._by_margin[: picker.shortlist * count]
        if not picker.greedy:
            return rng.permutation(shortlist)[:count]
        model = UtilityModel.fit(self._samples, picker.parts, rng)
        return shortlist[self._search.pick(model, self._candidates(shortlist).features(), count, rng)]

    def _candidates(self, items: np.ndarray) -> ModelCandidates:
        return candidates_of(self._learner, self._task.pool.take_inputs, items)

    def _new_episode(self, extra: int) -> PoolEpisode:
        settings = {**self._settings, "budget": self._initial + extra}
        episode = PoolEpisode(self._task, settings, self._initial, self._seed)
        episode.buy(episode.start, episode.left)
        return episode
