"""The dynamics, written once: schedule, budget and observation, for N episodes that end together."""

import numpy as np
from gymnasium import spaces

from adc_gym.budget import UNIT, to_units, warm_up_amounts
from adc_gym.errors import InputError
from adc_gym.generated_simulation import GeneratedSimulation
from adc_gym.settings import AnyTask, Settings, market
from adc_gym.simulation import LOSS_LIMIT, DataSimulation, reward_sizes
from adc_gym.tasks.generated import GeneratedTask

Observation = dict[str, np.ndarray]


class Episodes:
    """N episodes in step. Every array has a leading axis of N; a task on real data needs N = 1.

    Attributes:
        simulation: The items, the learner and the estimator. It exists after `reset`.
        counts: Labels bought per source, shape (N, K).
        steps_done: Steps taken since `reset`.
    """

    simulation: DataSimulation | GeneratedSimulation

    def __init__(self, task: AnyTask, settings: Settings, num_episodes: int = 1) -> None:
        self.task, self.settings, self.num_episodes = task, settings, num_episodes
        self._budget = to_units("budget", settings.budget)
        self._prices, self._sizes = market(task, settings.budget)
        if not isinstance(task, GeneratedTask):
            reserved = reward_sizes(task, settings)
            if settings.reward and not reserved.any():
                raise InputError("the reward needs a source with at least 5 items; pass reward=False")
            self._sizes = self._sizes - reserved
        self.prices = self._prices / UNIT
        self._warm_up = warm_up_amounts(self._budget, self._prices, self._sizes, settings.purchase_size)
        self._first_shelves = np.arange(num_episodes) * len(self._sizes)
        self.steps_done = settings.steps  # Nothing can be stepped before the first reset.
        self._open_accounts()

    def observation_space(self) -> spaces.Space:
        """One episode's space."""
        each = (len(self._sizes),)
        most = float(np.minimum(self._sizes, self._budget // self._prices).max())
        boxes = {
            "loss": (-LOSS_LIMIT, LOSS_LIMIT, each),
            "counts": (0, most, each),
            "support": (0, most, each),
            "spent": (0, 1, each),
            "available": (0, 1, each),
            "buying": (0, 1, (1,)),
            "remaining": (0, 1, (1,)),
        }
        return spaces.Dict({name: spaces.Box(*box, dtype=np.float32) for name, box in boxes.items()})

    @property
    def done(self) -> bool:
        return self.steps_done == self.settings.steps

    @property
    def spent(self) -> np.ndarray:
        """Money spent per source, shape (N, K)."""
        return self.counts * self._prices / UNIT

    @property
    def total_spent(self) -> np.ndarray:
        return (self._budget - self._left) / UNIT

    def in_stock(self) -> np.ndarray:
        return self.counts < self._sizes

    def reset(self, rng: np.random.Generator) -> None:
        if isinstance(self.task, GeneratedTask):
            self.simulation = GeneratedSimulation(self.task, self.settings, self._warm_up, self.num_episodes, rng)
        else:
            self.simulation = DataSimulation(self.task, self.settings, self._warm_up, rng)
        self.steps_done = 0
        self._open_accounts()

    def step(self, sources: np.ndarray) -> np.ndarray:
        """Buy from `sources` if the schedule says so, train, and return the rewards."""
        if self.done:
            raise InputError("no episode is running; call reset()")
        shelves, amounts = self._first_shelves + sources, None
        if self.settings.buys(self.steps_done):
            amounts = np.minimum(self._affordable.take(shelves), self.settings.purchase_size)
            self._flat_counts[shelves] += amounts
            self._left -= amounts * self._prices[sources]
            self._take_stock()
        self.steps_done += 1
        return self.simulation.step(shelves, amounts, self.settings.updates_in_step(self.steps_done))

    def observe(self) -> Observation:
        """New arrays each time. A loss that is not a number is reported as the largest one."""
        shape, settings = self.counts.shape, self.settings
        loss = np.fmax(np.fmin(self.simulation.loss, LOSS_LIMIT), -LOSS_LIMIT)
        available = self._affordable > 0
        buying = available.any(1, keepdims=True)
        if self.done or not settings.buys(self.steps_done):
            buying[:] = False
        return {
            "available": available.astype(np.float32),
            "buying": buying.astype(np.float32),
            "counts": self.counts.astype(np.float32),
            "loss": loss.astype(np.float32).reshape(shape),
            "remaining": np.full((shape[0], 1), 1 - self.steps_done / settings.steps, np.float32),
            "spent": (self.counts * self._price_shares).astype(np.float32),
            "support": self.simulation.support.astype(np.float32).reshape(shape),
        }

    def _open_accounts(self) -> None:
        self.counts = np.tile(self._warm_up, (self.num_episodes, 1))
        self._flat_counts = self.counts.reshape(-1)
        self._price_shares = self._prices / self._budget
        self._left = self._budget - self.counts @ self._prices
        self._take_stock()

    def _take_stock(self) -> None:
        self._affordable = np.minimum(self._sizes - self.counts, self._left[:, None] // self._prices)
