"""The dynamics, written once for every kind of task and for N episodes that end together."""

import numpy as np

from adc_gym.core.ledger import Ledger
from adc_gym.core.observation import Observation, observe
from adc_gym.core.source_index import is_probe
from adc_gym.core.state import Stateful
from adc_gym.envs.settings import Settings, open_ledger
from adc_gym.envs.simulation import Simulation
from adc_gym.errors import InputError
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.learners.base import Learner
from adc_gym.names import import_attribute
from adc_gym.tasks.task import AnyTask


class Episodes(Stateful):
    """N episodes in step. Every array has a leading axis of N.

    Saved state is loaded into episodes that were reset with the same seed.

    Attributes:
        ledger: What has been bought.
        evidence: The prediction log, kept if the estimator or the update rule reads it.
        steps_done: Steps taken since `reset`.
    """

    STATE = ("steps_done", "ledger", "_simulation", "evidence", "_unscored", "_estimator", "_estimate")

    def __init__(self, task: AnyTask, settings: Settings, num_episodes: int = 1) -> None:
        self.task = task
        self.settings = settings
        self.num_episodes = num_episodes
        self._simulation_class = import_attribute(task.simulation)
        self._simulation: Simulation | None = None
        whole = open_ledger(task, settings.budget)
        self._on_sale = whole.sizes - self._simulation_class.num_reserved(task, settings)
        self.ledger = Ledger(whole.budget, whole.prices, self._on_sale, num_episodes)
        self._warm_up = self.ledger.warm_up_amounts(settings.purchase_size)
        self._first_sources = np.arange(num_episodes) * len(self._on_sale)
        self.steps_done = settings.steps  # Nothing can be stepped before the first reset.

    @property
    def simulation(self) -> Simulation:
        if self._simulation is None:
            raise InputError("there is no model before the first episode; call reset()")
        return self._simulation

    @property
    def learner(self) -> Learner:
        return self.simulation.learner

    @property
    def done(self) -> bool:
        return self.steps_done == self.settings.steps

    def in_stock(self) -> np.ndarray:
        return self.ledger.counts < self.ledger.sizes

    def reset(self, rng: np.random.Generator) -> None:
        settings = self.settings
        self._simulation = self._simulation_class(self.task, settings, self._warm_up, self.num_episodes, rng)
        sizes = self.simulation.drawn_sizes(self._on_sale)
        self.ledger = Ledger(self.ledger.budget, self.ledger.prices, sizes, self.num_episodes)
        self.ledger.charge(self._warm_up)
        self.steps_done = 0
        num_classes = len(self.task.objective.classes)
        self.evidence = FreshEvidence(self.ledger.counts.shape, num_classes, doubts_labels=settings.update.robust)
        self._unscored: list[tuple[np.ndarray, np.ndarray]] = []
        self._estimator = self.simulation.make_estimator()
        with self.simulation.randomness():
            if self.learner.starts_untrained:
                self._note_new_items(np.arange(self.ledger.counts.size), self.ledger.counts.ravel())
                self._score_new_items()
            self._estimate = self._estimator.estimate(self.learner, self.evidence)

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Buy from each episode's chosen source if the schedule says so, learn, and return the rewards."""
        if self.done:
            raise InputError("no episode is running; call reset()")
        simulation = self.simulation
        sources = self._first_sources + actions
        with simulation.randomness():
            if self.settings.buys(self.steps_done):
                amounts = self.ledger.buy(sources, self.settings.purchase_size)
                if np.count_nonzero(amounts):
                    simulation.deliver(sources, amounts)
                    self._note_new_items(sources, amounts)
            self.steps_done += 1
            num_updates = self.settings.updates_in_step(self.steps_done)
            if self.settings.estimator == "fresh" or simulation.learner.will_change(num_updates):
                self._score_new_items()
            simulation.learner.step(sources, num_updates)
            rewards = simulation.reward()
            self._estimate = self._estimator.estimate(simulation.learner, self.evidence)
        return rewards

    def observe(self) -> Observation:
        if self._simulation is None:
            raise InputError("no episode is running; call reset()")
        settings = self.settings
        may_buy = not self.done and settings.buys(self.steps_done)
        return observe(self.ledger, self._estimate, may_buy=may_buy, remaining=1 - self.steps_done / settings.steps)

    def are_random(self, places: np.ndarray) -> np.ndarray:
        """Whether the items at these places of a source arrived at random, and not through a picker."""
        return (is_probe(places) & self.settings.needs_probes) | (self.settings.picker == "random")

    def _note_new_items(self, sources: np.ndarray, amounts: np.ndarray) -> None:
        if self._estimator.reads_log or self.settings.update.robust:
            self._unscored.append(self.learner.collection.index.newest(sources, amounts))

    def _score_new_items(self) -> None:
        """All that came since the last time, at once. Only `fresh` needs them before the model is about to change."""
        if not self._unscored:
            return
        owners = np.concatenate([owners for owners, _ in self._unscored])
        places = np.concatenate([places for _, places in self._unscored])
        self._unscored = []
        self.evidence.score_new_items(self.learner, owners, places, self.are_random(places))
