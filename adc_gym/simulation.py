"""An episode's world on real data: a pool whose labels are hidden until bought, and a learner."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from adc_gym.data.split import Split, shuffle_by_source
from adc_gym.learning.collection import Collection
from adc_gym.learning.devices import PrivateRandomness
from adc_gym.learning.estimators import Assessor, Estimator, Fresh, Rescoring
from adc_gym.learning.learner import Learner
from adc_gym.learning.rules import RULES
from adc_gym.settings import Settings
from adc_gym.tasks.task import Task

LOSS_LIMIT = 1e6  # Observed losses and rewarded scores stay within this, also when a model diverges.
REWARD_ITEMS = 100


def reward_sizes(task: Task, settings: Settings) -> np.ndarray:
    """How many items of each source leave the pool to form the reward split."""
    return np.minimum(task.sizes // 5, REWARD_ITEMS) * settings.reward


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def make_estimator(learner: Assessor, settings: Settings, rng: np.random.Generator) -> Estimator:
    if settings.estimator == "none":
        return Estimator(learner)
    if settings.estimator == "fresh":
        return Fresh(learner, probes_only=False)
    return Rescoring(
        learner,
        rng,
        probes_only=settings.estimator == "held-out",
        refresh_every=settings.refresh_every,
        subset_size=settings.subset_size,
    )


class DataSimulation:
    """One episode on a `Task`. Its shelves are the sources."""

    def __init__(self, task: Task, settings: Settings, warm_up: np.ndarray, rng: np.random.Generator) -> None:
        self._task, self._settings = task, settings
        model_seed, batch_seed, estimator_seed = draw_seed(rng), draw_seed(rng), draw_seed(rng)
        self._randomness = PrivateRandomness(model_seed, settings.device)
        self._arrivals = shuffle_by_source(task.pool.sources, rng)
        sizes = task.sizes
        self._starts = sizes.cumsum() - sizes
        with self._randomness.active():
            held_out = settings.estimator == "held-out"
            self.collection = Collection(sizes, settings.device, hold_out_probes=held_out)
            for source in np.flatnonzero(warm_up):
                self._collect(int(source), int(warm_up[source]))
            self.learner = Learner(
                task.model,
                task.objective,
                self.collection,
                settings.update,
                num_updates=settings.updates,
                seed=batch_seed,
                allow_bfloat16=settings.precision == "auto",
            )
            self._estimator = make_estimator(self.learner, settings, np.random.default_rng(estimator_seed))
            self._estimator.arrive(np.arange(len(sizes)), warm_up)
            self.loss, self.support = self._estimator.estimate()
            if settings.reward:
                self._reward_split = self._last_arrivals(reward_sizes(task, settings))
                self._reward_score = self._worst_reward_score()

    def step(self, shelves: np.ndarray, amounts: np.ndarray | None, num_updates: int) -> np.ndarray:
        source, counts = int(shelves[0]), self.collection.shelves.counts
        with self._randomness.active():
            if amounts is not None and amounts[0]:
                self._collect(source, int(amounts[0]))
                self._estimator.arrive(shelves, amounts)
            # An empty source has nothing to train on, and every agent must get the same number of updates.
            self.learner.train(source if counts[source] else int(counts.argmax()), num_updates)
            self.loss, self.support = self._estimator.estimate()
            if not self._settings.reward:
                return np.zeros(1)
            before, self._reward_score = self._reward_score, self._worst_reward_score()
        return np.array([self._reward_score - before])

    def retrained_scores(self, seed: int) -> np.ndarray:
        """The test scores of a new model, trained in the ordinary way on everything that was collected."""
        task, settings = self._task, self._settings
        with PrivateRandomness(seed, settings.device).active():
            learner = Learner(
                task.model,
                task.objective,
                self.collection.with_probes(),
                replace(RULES["default"], robust=False),
                num_updates=settings.updates,
                seed=seed,
                allow_bfloat16=settings.precision == "auto",
            )
            learner.train(0, settings.updates)
            return learner.score(task.test, exact=True)

    def test_scores(self, *, quick: bool = False) -> np.ndarray:
        """Each source's test score, shape (1, K). `quick` uses about 2,000 items, at training precision."""
        # Its own generator, so that looking at the test split never changes the episode.
        with PrivateRandomness(0, self._settings.device).active():
            return self.learner.score(self._test_sample if quick else self._task.test, exact=not quick)[None]

    @cached_property
    def _test_sample(self) -> Split:
        test = self._task.test
        return test.subset(test.ranks < max(2000 // len(self._starts), 10)).loaded(self._settings.device)

    def _collect(self, source: int, amount: int) -> None:
        first = self._starts[source] + self.collection.shelves.counts[source]
        index, pool = self._arrivals[first : first + amount], self._task.pool
        self.collection.add(source, pool.ids[index], pool.take_inputs(index), pool.take_labels(index))

    def _last_arrivals(self, amounts: np.ndarray) -> Split:
        """The items that would arrive last, on the device, so the reward changes no earlier purchase."""
        ends = self._starts + self._task.sizes
        index = np.concatenate([self._arrivals[end - n : end] for end, n in zip(ends, amounts, strict=True)])
        return self._task.pool.subset(index).loaded(self._settings.device)

    def _worst_reward_score(self) -> float:
        scores = self._task.metric.sign * self.learner.score(self._reward_split)
        return float(np.clip(np.nanmin(scores), -LOSS_LIMIT, LOSS_LIMIT))
