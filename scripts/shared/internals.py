"""The measurements that reach into a running episode, which the public API keeps closed."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from adc_gym import Campaign, GeneratedTask, Rambo
from adc_gym.agents import make_agent
from adc_gym.campaign.store import transaction
from adc_gym.campaign.stored_log import read_left_out
from adc_gym.core.collection import Collection
from adc_gym.experiments.loop import AgentRun, play
from adc_gym.experiments.pool_run import PoolEpisode
from adc_gym.learners.reading import candidates_of, source_scores
from adc_gym.learners.trainer import train_from_scratch
from adc_gym.learners.training import plan_training
from adc_gym.picking.candidates import apply_picker, get_picker
from adc_gym.rambo.samples import draw_subset
from adc_gym.rambo.utility import Parts, UtilityModel
from adc_gym.tasks.task import Task

NUM_CHECKED_SUBSETS = 12
CHECKED_SHARE = 0.6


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
    """One pool round in which several pickers share the first model and RAMBO's costly utility samples."""

    def __init__(
        self, task: Task, settings: Mapping[str, Any], rambo: Rambo, *, initial: int, extra: int, seed: int
    ) -> None:
        self._task = task
        self._settings = settings
        self._initial = initial
        self._seed = seed
        episode = self._new_episode(extra)
        self._learner = episode.fit(final=False)
        self._selector = episode.selector(self._learner, rambo.validation_size)
        self._samples = self._selector.collect(rambo.num_trainings)
        self._unlabelled = episode.unlabelled()

    def accuracy(self, picker: str | Rambo, count: int) -> float:
        """The mean test accuracy of a new model, after the picker has added `count` labels."""
        take_inputs = self._task.pool.take_inputs
        if isinstance(picker, Rambo):
            picks = self._selector.select(picker, take_inputs, self._unlabelled, count, self._samples)
        else:
            candidates = candidates_of(self._learner, take_inputs, self._unlabelled)
            rng = np.random.default_rng(self._seed)
            picks = self._unlabelled[apply_picker(get_picker(picker), candidates, count, rng)]
        episode = self._new_episode(count)
        episode.buy(picks, episode.left)
        return episode.test_scores(episode.fit(final=True)).mean()

    def rank_correlation(self) -> float:
        """Spearman's, between the utility model and real retraining, on new subsets of one size."""
        rng = np.random.default_rng([self._seed, 9])
        model = UtilityModel.fit(self._samples, Parts(), rng)
        groups = self._selector.groups
        size = round(CHECKED_SHARE * len(groups))
        subsets = np.stack([draw_subset(groups, size, rng) for _ in range(NUM_CHECKED_SUBSETS)])
        predicted = model.score(subsets @ model.embed(self._selector.points), subsets.sum(1))
        measured = [self._selector.utility(subset) for subset in subsets]
        return spearmanr(predicted, measured).statistic

    def _new_episode(self, extra: int) -> PoolEpisode:
        settings = {**self._settings, "budget": self._initial + extra}
        episode = PoolEpisode(self._task, settings, self._initial, self._seed)
        episode.buy(episode.start, episode.left)
        return episode
