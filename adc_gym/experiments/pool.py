"""Pool-based selection: a random start, then rounds of training from scratch and picking from the whole pool."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from adc_gym.budget import UNIT, to_units
from adc_gym.errors import InputError, require_choice, require_count
from adc_gym.experiments import POOL_SETTINGS
from adc_gym.experiments.compare import checked_seeds, gather, named, pinned_device
from adc_gym.experiments.comparison import Comparison
from adc_gym.experiments.fingerprint import describe_code
from adc_gym.experiments.result import Result, curve_point, make_result
from adc_gym.learning.collection import Collection
from adc_gym.learning.devices import PrivateRandomness
from adc_gym.learning.learner import Learner
from adc_gym.pickers._candidates import Picker, apply_picker, get_picker
from adc_gym.rambo.selector import Rambo, Selector
from adc_gym.settings import AnyTask, Settings, configure, load_task, make_trainer, market
from adc_gym.tasks.task import Task
from adc_gym.trained import ModelFiles, model_files

PickerSpec = str | Picker | Rambo
MOST_CANDIDATES = 100_000  # Per round; a larger pool is sampled afresh each time.


def pool(
    task: str | Task,
    pickers: Sequence[PickerSpec] | Mapping[str, PickerSpec] | None = None,
    *,
    initial: int | None = None,
    rounds: int = 3,
    seeds: Iterable[int] = (0, 1, 2),
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    export: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Comparison:
    """Run every picker at every seed. Takes the options of `compare`, and the `POOL_SETTINGS`.

    Args:
        pickers: Names, functions or `Rambo` settings; a mapping also gives each its name in the results.
            By default `random` and one that suits the task.
        initial: Labels drawn at random to start with; by default a tenth of the budget. They are charged.
        rounds: The rest of the budget is spent in this many equal parts.
    """
    require_count("rounds", rounds)
    if initial is not None:
        require_count("initial", initial)
    for name in settings:
        require_choice("setting for a pool", name, POOL_SETTINGS)
    settings["device"] = pinned_device(settings.get("device"), ray)
    loaded = load_task(task, data_dir, device=settings["device"])
    if pickers is None:
        pickers = ["random", loaded.objective.usual_picker] if isinstance(loaded, Task) else ["random"]
    jobs = [
        PoolRun(name, picker, seed, initial, rounds, settings)
        for seed in checked_seeds(seeds)
        for name, picker in named(pickers).items()
    ]
    shared = settings | {"initial": initial, "rounds": rounds}
    return gather(loaded, jobs, shared, out=out, export=export, workers=workers, ray=ray, progress=progress)


class PoolEpisode:
    """A pool whose labels are hidden until bought, and the budget that buys them.

    Attributes:
        bought: Indices into the pool, in order of purchase.
    """

    def __init__(self, task: Task, settings: Settings, initial: int | None, seed: int) -> None:
        self.task, self.settings, self.seed = task, settings, seed
        self.trainer, self.rng = make_trainer(task, settings), np.random.default_rng(seed)
        self._order = self.rng.permutation(len(task.pool))
        self._prices = market(task, settings.budget)[0][task.pool.sources]
        self.budget = self.left = to_units("budget", settings.budget)
        self.bought, self._free = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.collection = Collection(task.sizes, settings.device)
        start = self._order[: initial or max(int(self.budget / self._prices.mean()) // 10, 1)]
        if self._prices[start].sum() > self.budget:
            raise InputError(f"the {len(start)} initial labels cost more than the budget of {settings.budget:g}")
        self.buy(start, self.budget)

    def buy(self, picks: np.ndarray, allowance: int) -> None:
        """Buy the picks in order, passing over those that the rest of the allowance cannot pay for."""
        affordable = []
        for price in self._prices[picks].tolist():
            affordable.append(price <= allowance)
            allowance -= price * affordable[-1]
        picks = picks[np.array(affordable, bool)]
        pool, self.bought = self.task.pool, np.append(self.bought, picks)
        self.left -= int(self._prices[picks].sum())
        with PrivateRandomness(self.seed, self.settings.device).active():
            for source in np.unique(pool.sources[picks]).tolist():
                own = picks[pool.sources[picks] == source]
                self.collection.add(source, pool.ids[own], pool.take_inputs(own), pool.take_labels(own))

    def fit(self, *, final: bool) -> Learner:
        """The final model gets all the updates; an earlier one its share of the budget, and at least a quarter."""
        share = 1 if final else max(1 - self.left / self.budget, 0.25)
        return self.trainer.fit(self.collection, max(round(share * self.settings.updates), 1), self.seed)

    def unlabelled(self) -> np.ndarray:
        left = np.setdiff1d(np.arange(len(self._order)), np.append(self.bought, self._free), assume_unique=True)
        return self.rng.permutation(left[self._prices[left] <= self.left])[:MOST_CANDIDATES]

    def selector(self, learner: Learner, validation_size: int) -> Selector:
        """RAMBO's validation labels are free: at most a quarter of the items left, taken off the market once."""
        if not len(self._free):
            unsold = self._order[~np.isin(self._order, self.bought)]
            self._free = unsold[::-1][: min(validation_size, -(-len(unsold) // 4))]
        pool = self.task.pool
        validation = (pool.take_inputs(self._free), pool.take_labels(self._free)) if len(self._free) else None
        return Selector(learner, self.trainer, validation, self.seed)

    def play_round(self, picker: Picker | Rambo, learner: Learner, allowance: int) -> None:
        count, take = int(allowance // self._prices.min()), self.task.pool.take_inputs
        if not count or not len(self.unlabelled()):
            return
        with PrivateRandomness(self.seed, self.settings.device).active():
            if isinstance(picker, Rambo):
                selector = self.selector(learner, picker.validation_size * picker.greedy)
                picks = selector.select(picker, take, index, count) if len(index := self.unlabelled()) else index
            else:
                index = self.unlabelled()
                picks = index[apply_picker(picker, learner.candidates(take, index), count, self.rng)]
        self.buy(picks, allowance)

    @property
    def num_free_labels(self) -> int:
        return len(self._free)


def configure_pool(task: AnyTask, keywords: Mapping[str, Any]) -> tuple[Task, Settings]:
    if not isinstance(task, Task):
        raise InputError("pool-based selection needs a task on data: pass --task digits, or --data")
    given = {name: value for name, value in keywords.items() if value is not None}
    if "protocol" in given:
        given.setdefault("updates", configure(task, reward=False, **given)[1].updates)
        given.setdefault("update", "mixed")  # The papers train their pool methods in the ordinary way.
    # A pool has no steps, and asking for one keeps the schedule from raising the number of updates.
    configured, settings = configure(task, steps=1, reward=False, **given)
    if settings.update.mixture == "chosen":
        raise InputError(
            f"{settings.update.name!r} trains on a chosen source, and a pool has none; use default or mixed"
        )
    assert isinstance(configured, Task)
    return configured, settings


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
        task, settings = configure_pool(task, {**self.keywords, "device": "cpu"})  # The run may be elsewhere.
        picker = self._picker()
        return {
            "budget": float(settings.budget),
            "update": asdict(settings.update),
            "updates": settings.updates,
            "device": self.keywords["device"].partition(":")[0],
            "picker": asdict(picker) if isinstance(picker, Rambo) else describe_code(picker),
        }

    def execute(self, task: AnyTask, advance: Callable[[float], object]) -> tuple[Result, ModelFiles]:
        task, settings = configure_pool(task, self.keywords)
        picker, curve, seconds, start = self._picker(), [], 0.0, time.perf_counter()
        episode = PoolEpisode(task, settings, self.initial, self.seed)
        for done in range(self.rounds + 1):
            learner = episode.fit(final=done == self.rounds)
            seconds += time.perf_counter() - start
            with PrivateRandomness(0, settings.device).active():
                scores = learner.score(
                    task.test if done == self.rounds else task.test.sample(task.sample_size), exact=True
                )
            curve.append(curve_point(done, (episode.budget - episode.left) / UNIT, scores, task.metric))
            start = time.perf_counter()
            if done < self.rounds:
                episode.play_round(picker, learner, episode.left // (self.rounds - done))
            advance((done + 1) / (self.rounds + 1))
        result = make_result(
            task,
            settings,
            learner,
            scores,
            curve,
            agent=self.name,
            picker=self.name,
            estimator="none",
            seed=self.seed,
            seconds=seconds,
            extras={"free_labels": episode.num_free_labels} if episode.num_free_labels else {},
        )
        return result, model_files(task, learner.model)
