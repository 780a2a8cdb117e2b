"""An episode's world on real data: a pool whose labels are hidden until bought, and a learner."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from adc_gym.arrivals import Arrivals
from adc_gym.data.split import Split
from adc_gym.errors import InputError
from adc_gym.learning.collection import Collection
from adc_gym.learning.devices import PrivateRandomness
from adc_gym.learning.estimators import Assessor, Estimator, Fresh, Rescoring
from adc_gym.pickers._candidates import apply_picker, get_picker
from adc_gym.settings import Settings, default_rule, make_trainer
from adc_gym.tasks.task import Task
from adc_gym.views import DataView

LOSS_LIMIT = 1e6  # Observed losses and rewarded scores stay within this, also when a model diverges.
REWARD_ITEMS = 100


def reward_sizes(task: Task, settings: Settings) -> np.ndarray:
    """How many items of each source leave the pool to form the reward split."""
    return np.minimum(task.sizes // 5, min(REWARD_ITEMS, task.sample_size // 3)) * settings.reward


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def make_estimator(learner: Assessor, settings: Settings, rng: np.random.Generator) -> Estimator:
    if settings.estimator == "none":
        return Estimator(learner)
    picked = settings.picker != "random"  # Picked items are harder than their source, so they must not count.
    if settings.estimator == "fresh":
        return Fresh(learner, probes_only=picked)
    return Rescoring(
        learner,
        rng,
        probes_only=picked or settings.estimator == "held-out",
        refresh_every=settings.refresh_every,
        subset_size=settings.subset_size,
    )


class DataSimulation:
    """One episode on a `Task`. Its shelves are the sources."""

    def __init__(self, task: Task, settings: Settings, warm_up: np.ndarray, rng: np.random.Generator) -> None:
        self._task, self._settings = task, settings
        model_seed, batch_seed, estimator_seed = draw_seed(rng), draw_seed(rng), draw_seed(rng)
        self._randomness = PrivateRandomness(model_seed, settings.device)
        self._trainer, self._picker_rng = (make_trainer(task, settings), np.random.default_rng([estimator_seed, 1]))
        sizes = task.sizes
        # The reward split is what would arrive last, so it changes no earlier purchase.
        self._arrivals = Arrivals(task.pool.sources, sizes, reward_sizes(task, settings), rng)
        with self._randomness.active():
            held_out = settings.estimator == "held-out"
            self.collection = Collection(sizes, settings.device, hold_out_probes=held_out)
            for source in np.flatnonzero(warm_up):
                self._collect(int(source), int(warm_up[source]))
            self.learner = self._trainer.start(self.collection, settings.updates, batch_seed)
            self._estimator = make_estimator(self.learner, settings, np.random.default_rng(estimator_seed))
            self._estimator.arrive(np.arange(len(sizes)), warm_up)
            self.loss, self.support = self._estimator.estimate()
            if settings.reward:
                self._reward_split = task.pool.subset(self._arrivals.reserved).loaded(settings.device)
                self._reward_score = self._worst_reward_score()

    def step(self, shelves: np.ndarray, amounts: np.ndarray | None, num_updates: int) -> np.ndarray:
        source, counts = int(shelves[0]), self.collection.shelves.counts
        with self._randomness.active():
            if amounts is not None and amounts[0]:
                if self._settings.picker != "random":
                    self._arrivals.pick(source, int(counts[source]), int(amounts[0]), self._choose, self._picker_rng)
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
        trainer = replace(self._trainer, rule=default_rule(self._task))
        learner = trainer.fit(self.collection.with_probes(), self._settings.updates, seed)
        with PrivateRandomness(0, self._settings.device).active():
            return learner.score(self._task.test, exact=True)

    def test_scores(self, *, quick: bool = False) -> np.ndarray:
        """Each source's test score, shape (1, K). `quick` uses a sample, at training precision."""
        # Its own generator, so that looking at the test split never changes the episode.
        with PrivateRandomness(0, self._settings.device).active():
            return self.learner.score(self._test_sample if quick else self._task.test, exact=not quick)[None]

    def view(self) -> DataView:
        def upcoming(source: int) -> Tensor:
            if self._settings.picker != "random":
                raise InputError(
                    "this agent looks at the next items of each source, so it cannot be used with a picker"
                )
            index = self._arrivals.next(source, self.collection.shelves.counts[source], self._settings.purchase_size)
            with PrivateRandomness(0, self._settings.device).active():
                inputs = self._task.pool.take_inputs(index) if len(index) else self.collection.inputs[:0]
            return inputs.to(self._settings.device)

        return DataView(self.learner, self._trainer, upcoming)

    @cached_property
    def _test_sample(self) -> Split:
        return self._task.test.sample(self._task.sample_size).loaded(self._settings.device)

    def _collect(self, source: int, amount: int) -> None:
        index, pool = (self._arrivals.next(source, self.collection.shelves.counts[source], amount), self._task.pool)
        self.collection.add(source, pool.ids[index], pool.take_inputs(index), pool.take_labels(index))

    def _choose(self, index: np.ndarray, count: int) -> np.ndarray:
        candidates = self.learner.candidates(self._task.pool.take_inputs, index)
        return apply_picker(get_picker(self._settings.picker), candidates, count, self._picker_rng)

    def _worst_reward_score(self) -> float:
        scores = self._task.metric.sign * self.learner.score(self._reward_split)
        return float(np.clip(np.nanmin(scores), -LOSS_LIMIT, LOSS_LIMIT))
