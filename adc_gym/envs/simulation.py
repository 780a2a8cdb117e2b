"""What differs between kinds of task: where items come from, and what the model is truly worth."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from torch import Tensor

from adc_gym.core.collection import Collection, Items
from adc_gym.core.state import Stateful
from adc_gym.envs.settings import Settings
from adc_gym.estimates.estimators import Estimator, Fresh
from adc_gym.estimates.rescoring import Rescoring
from adc_gym.learners.base import Learner
from adc_gym.tasks.task import AnyTask


class Simulation(Stateful, ABC):
    """Plays the labeller for N episodes, and judges their models. A task names its class as `simulation`.

    A subclass is built from (task, settings, warm_up, num_episodes, rng), and has then collected the warm-up and
    started its learner. Source k of episode n has the number n * K + k.
    """

    settings: Settings
    collection: Collection
    learner: Learner
    estimator_seed: int

    @classmethod
    @abstractmethod
    def num_reserved(cls, task: AnyTask, settings: Settings) -> np.ndarray:
        """How many of each source's items are not for sale. Raises if the settings do not suit the task."""

    @abstractmethod
    def deliver(self, sources: np.ndarray, amounts: np.ndarray) -> None:
        """Add items that were paid for to the collection."""

    @abstractmethod
    def reward(self) -> np.ndarray:
        """Called once after each step's learning, shape (N,)."""

    @abstractmethod
    def test_scores(self, *, quick: bool = False) -> np.ndarray:
        """Shape (N, K). `quick` may use a sample, at training precision."""

    @abstractmethod
    def upcoming(self, source: int) -> Tensor:
        """The inputs of a source's next purchase, unless a picker replaces them."""

    @abstractmethod
    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        """Briefly train a new model on `train`, and return the difficulty of each item of `check`."""

    def drawn_sizes(self, on_sale: np.ndarray) -> np.ndarray:
        """What each source can sell: `on_sale`, or an array of shape (N, K) if the episodes differ in their sources."""
        return on_sale

    def randomness(self) -> AbstractContextManager[object]:
        """The learner is only ever called inside this."""
        return nullcontext()

    def extras(self) -> dict[str, float]:
        """Further columns for the first episode's result."""
        return {}

    def make_estimator(self) -> Estimator:
        settings = self.settings
        if settings.estimator == "none":
            return Estimator()
        if settings.estimator == "fresh":
            return Fresh()
        return Rescoring(
            np.random.default_rng(self.estimator_seed),
            probes_only=settings.needs_probes or settings.estimator == "held-out",
            refresh_every=settings.refresh_every,
            subset_size=settings.subset_size,
        )
