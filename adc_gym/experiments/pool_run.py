"""Pool-based selection: a random start, then rounds of training from scratch and picking from the whole pool."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from adc_gym.core.arrivals import window_size
from adc_gym.core.collection import Collection, Items
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.envs.settings import configure, open_ledger, read_request
from adc_gym.errors import InputError
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.experiments.checkpoint import Checkpoint
from adc_gym.experiments.executors import Steps
from adc_gym.experiments.fingerprint import describe_code
from adc_gym.experiments.result import curve_point, make_result
from adc_gym.learners.base import Learner
from adc_gym.learners.reading import candidates_of, source_scores
from adc_gym.learners.saved import check_savable, model_files
from adc_gym.learners.trainer import train_from_scratch
from adc_gym.learners.training import plan_training, without_none
from adc_gym.picking.candidates import Picker, apply_picker, get_picker
from adc_gym.rambo.selector import Rambo, select
from adc_gym.tasks.task import AnyTask, require_data

PickerSpec = str | Picker | Rambo
NEEDS_DATA = "pool-based selection needs a task on data: pass --task digits, or --data"
MOST_CANDIDATES = 100_000  # Per round; a larger pool is sampled afresh each time.
_BUDGETS_PER_START = 10  # The random start takes a tenth of the budget.
_LEAST_START = 2  # Batch normalisation cannot train on one item.
_LEAST_TRAINING_SHARE = 0.25
_ITEMS_PER_FREE_LABEL = 4


class PoolEpisode:
    """A pool whose labels are hidden until bought, and the budget that buys them.

    Attributes:
        start: The random items to buy first.
        bought: Indices into the pool, in order of purchase.
        free: Those of the items whose labels RAMBO reads without charge.
    """

    def __init__(self, task: AnyTask, keywords: Mapping[str, Any], initial: int | None, seed: int) -> None:
        """`keywords` are the `POOL_SETTINGS`."""
        self._plan(task, without_none(keywords))
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.bought = np.zeros(0, np.int64)
        self.free = np.zeros(0, np.int64)
        self.collection = Collection(self.task.sizes, self.training.device)
        num_classes = len(self.task.objective.classes)
        self.evidence = FreshEvidence(self.ledger.counts.shape, num_classes, doubts_labels=self.training.update.robust)
        self._order = self.rng.permutation(len(self.task.pool))
        self._prices = self.ledger.prices[self.task.pool.sources]
        num_sources = len(self.task.source_names)
        window = window_size(self.ledger.most_labels(), num_sources, self.task.encoder)
        # A pretrained encoder is costly, so it gets only as many items as an agent's picker would see.
        is_encoded = getattr(self.task.encoder, "backbone", None)
        self._seen = self._order[: window * num_sources + self.ledger.most_labels()] if is_encoded else self._order
        self._recipe = self.training.recipe(self.task, self.task.pool.subset(self._seen))
        least_start = np.clip(self.ledger.budget // self._prices.max(), 1, _LEAST_START)
        usual_start = max(int(self.ledger.budget / self._prices.mean()) // _BUDGETS_PER_START, int(least_start))
        self.start = self._order[: initial or usual_start]
        if self._prices[self.start].sum() > self.ledger.budget:
            raise InputError(f"the {len(self.start)} initial labels cost more than the budget of {self.budget:g}")

    @property
    def left(self) -> int:
        return int(self.ledger.left[0])

    def buy(self, picks: np.ndarray, allowance: int) -> np.ndarray:
        """Buy the picks in order, as far as the allowance goes. Returns how many came from each source."""
        before = self.ledger.counts[0].copy()
        picks = picks[self.ledger.buy_items(self.task.pool.sources[picks], allowance)]
        self.bought = np.append(self.bought, picks)
        with self._randomness():
            self.collection.add_from(self.task.pool, picks)
        return self.ledger.counts[0] - before

    def fit(self, *, final: bool) -> Learner:
        """The final model gets all the updates; an earlier one its share of the budget."""
        share = 1 if final else max(1 - self.left / self.ledger.budget, _LEAST_TRAINING_SHARE)
        num_updates = max(round(share * self.training.updates), 1)
        return train_from_scratch(self._recipe, self.collection, num_updates, self.seed)

    def test_scores(self, learner: Learner, *, quick: bool = False) -> np.ndarray:
        split = self.task.test.sample(self.task.sample_size) if quick else self.task.test
        with PrivateRandomness(0, self.training.device).active():
            return source_scores(learner, split, len(self.task.source_names), exact=True)

    def unlabelled(self) -> np.ndarray:
        left = np.setdiff1d(np.sort(self._seen), np.append(self.bought, self.free), assume_unique=True)
        return self.rng.permutation(left[self._prices[left] <= self.left])[:MOST_CANDIDATES]

    def free_validation(self, validation_size: int) -> Items | None:
        """RAMBO's validation labels are free: at most a quarter of the items left, taken off the market once."""
        if not len(self.free):
            unsold = self._order[~np.isin(self._order, self.bought)]
            self.free = unsold[::-1][: min(validation_size, -(-len(unsold) // _ITEMS_PER_FREE_LABEL))]
        pool = self.task.pool
        return (pool.take_inputs(self.free), pool.take_labels(self.free)) if len(self.free) else None

    def play_round(self, picker: Picker | Rambo, learner: Learner, allowance: int) -> None:
        count = int(allowance // self._prices.min())
        if not count or not len(self.unlabelled()):
            return
        with self._randomness():
            amounts = self.buy(self._pick(picker, learner, count), allowance)
            sources, places = self.collection.index.newest(np.arange(len(amounts)), amounts)
            if len(sources):
                self.evidence.score_new_items(learner, sources, places, random=np.zeros(len(sources), bool))

    def _pick(self, picker: Picker | Rambo, learner: Learner, count: int) -> np.ndarray:
        take_inputs = self.task.pool.take_inputs
        if isinstance(picker, Rambo):
            validation = self.free_validation(picker.validation_size if picker.greedy else 0)
            items = self.unlabelled()
            return select(picker, learner, validation, take_inputs, items, count, self.rng) if len(items) else items
        items = self.unlabelled()
        return items[apply_picker(picker, candidates_of(learner, take_inputs, items), count, self.rng)]

    def _plan(self, task: AnyTask, asked: dict[str, Any]) -> None:
        if "protocol" in asked:
            asked.setdefault("updates", configure(task, reward=False, **asked)[1].updates)
            asked.setdefault("update", "mixed")  # The papers train their pool methods in the ordinary way.
        request = read_request(task, asked)
        self.task = replace(require_data(request.task, NEEDS_DATA), defaults=request.defaults)
        self.budget = request.asked.get("budget", self.task.budget)
        self.ledger = open_ledger(self.task, self.budget)
        self.training = plan_training(self.task, self.ledger.most_labels(), request.asked)
        rule = self.training.update
        if rule.mixture == "chosen":
            raise InputError(f"{rule.name!r} trains on a chosen source, and a pool has none; use default or mixed")

    def _randomness(self) -> Any:
        return PrivateRandomness(self.seed, self.training.device).active()


@dataclass(frozen=True)
class PoolRun:
    """A job for a sweep: one picker at one seed."""

    name: str
    picker: PickerSpec
    seed: int
    initial: int | None
    rounds: int
    keywords: Mapping[str, Any]

    def _picker(self) -> Picker | Rambo:
        if self.picker in ("rambo", Rambo):
            return Rambo()
        return self.picker if isinstance(self.picker, Rambo) else get_picker(self.picker)

    def describe(self, task: AnyTask) -> dict[str, Any]:
        on_cpu = {**self.keywords, "device": "cpu"}  # The run may be for another machine.
        episode = PoolEpisode(task, on_cpu, self.initial, self.seed)
        picker = self._picker()
        return {
            "budget": float(episode.budget),
            "update": asdict(episode.training.update),
            "updates": episode.training.updates,
            "device": self.keywords["device"].partition(":")[0],
            "picker": asdict(picker) if isinstance(picker, Rambo) else describe_code(picker),
        }

    def execute(self, task: AnyTask, checkpoint: Checkpoint | None) -> Steps:
        """It keeps no checkpoint: its time goes into a few trainings from scratch."""
        picker = self._picker()
        curve = []
        seconds = 0.0
        start = time.perf_counter()
        episode = PoolEpisode(task, self.keywords, self.initial, self.seed)
        episode.buy(episode.start, episode.left)
        for done in range(self.rounds + 1):
            final = done == self.rounds
            learner = episode.fit(final=final)
            seconds += time.perf_counter() - start
            check_savable(episode.task, learner)
            scores = episode.test_scores(learner, quick=not final)
            curve.append(curve_point(done, float(episode.ledger.total_spent[0]), scores, task.metric))
            yield (done + 1) / (self.rounds + 1)
            start = time.perf_counter()
            if not final:
                episode.play_round(picker, learner, episode.left // (self.rounds - done))
        result = make_result(
            episode.task,
            learner,
            scores,
            curve,
            agent=self.name,
            picker=self.picker if isinstance(self.picker, str) else self.name,
            estimator="none",
            budget=float(episode.budget),
            seed=self.seed,
            seconds=seconds,
            extras={"free_labels": len(episode.free)} if len(episode.free) else {},
        )
        return result, model_files(episode.task, learner)
