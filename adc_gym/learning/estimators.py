"""Estimators fill the observed `loss`, and `support`, the number of items behind it."""

from typing import Protocol

import numpy as np

from adc_gym.data.ragged import ragged_range
from adc_gym.learning.shelves import PROBE_EVERY, Shelves, count_probes, is_probe

ESTIMATORS = ("empirical", "fresh", "held-out", "none")
FORGETTING = 4


class Assessor(Protocol):
    shelves: Shelves

    def assess(self, positions: np.ndarray, *, last: bool = False) -> np.ndarray:
        """The loss and the difficulty of collected items, shape (2, n)."""

    def meet(self, shelves: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The difficulty and the trust of the newest items on the shelves, which nothing has trained on."""


class Estimator:
    """The estimator `none`, for agents that read no loss: both vectors stay zero, at no cost."""

    def __init__(self, learner: Assessor) -> None:
        self._learner, self._shelves = learner, learner.shelves
        self._loss: np.ndarray = np.zeros(len(self._shelves.counts))
        self._support: np.ndarray = np.zeros(len(self._shelves.counts))

    def arrive(self, shelves: np.ndarray, amounts: np.ndarray) -> None:
        """Hear of items just added to distinct shelves, before any training on them."""

    def estimate(self) -> tuple[np.ndarray, np.ndarray]:
        """Each shelf's loss and support. Called once after the warm-up and once after each step."""
        return self._loss, self._support


class Fresh(Estimator):
    """The mean difficulty of items when they arrived, before any training on them. It costs no label.

    An item counts (labels bought then / labels bought now)^4, times the trust in its label, so a source
    that has not been bought from for a while loses support.
    """

    def __init__(self, learner: Assessor, *, probes_only: bool) -> None:
        super().__init__(learner)
        self._probes_only = probes_only
        self._totals = np.zeros_like(self._support)
        self._bought = np.zeros((self._shelves.shape[0], 1))

    def arrive(self, shelves: np.ndarray, amounts: np.ndarray) -> None:
        if not amounts.any():
            return
        difficulties, weights = self._learner.meet(shelves, amounts)
        owners, places = self._shelves.newest(shelves, amounts)
        if self._probes_only:
            weights = weights * is_probe(places)
        bought = self._shelves.counts.reshape(self._shelves.shape).sum(1, keepdims=True)
        kept = ((self._bought / bought) ** FORGETTING).repeat(self._shelves.shape[1])
        self._bought = bought
        self._totals = kept * self._totals + np.bincount(owners, weights * np.fmin(difficulties, 1), len(kept))
        self._support = kept * self._support + np.bincount(owners, weights, len(kept))
        self._loss = self._totals / np.where(self._support > 0, self._support, 1)


class Rescoring(Estimator):
    """Scores collected items again.

    As `empirical` it gives the last weights' mean loss, as the paper does. As `held-out` it gives the
    reported weights' mean difficulty on the probes, which are then kept out of training.
    """

    def __init__(
        self,
        learner: Assessor,
        rng: np.random.Generator,
        *,
        probes_only: bool,
        refresh_every: int,
        subset_size: int | None,
    ) -> None:
        super().__init__(learner)
        self._rng, self._probes_only = rng, probes_only
        self._refresh_every, self._subset_size = refresh_every, subset_size
        self._calls = 0

    def estimate(self) -> tuple[np.ndarray, np.ndarray]:
        if self._calls % self._refresh_every == 0:
            self._refresh()
        self._calls += 1
        return self._loss, self._support

    def _refresh(self) -> None:
        counts = count_probes(self._shelves.counts) if self._probes_only else self._shelves.counts
        support = counts.copy() if self._subset_size is None else np.minimum(counts, self._subset_size)
        if not support.any():
            return
        shelves, places = np.arange(len(counts)).repeat(support), ragged_range(support)
        if self._subset_size is not None:
            # Evenly spaced from a random start: distinct items, each as likely as any other.
            offsets = self._rng.integers(np.maximum(counts, 1))
            places = (places * counts[shelves] + offsets[shelves]) // support[shelves]
        if self._probes_only:
            places = places * PROBE_EVERY + 1
        held_out = self._shelves.hold_out_probes
        losses, difficulties = self._learner.assess(self._shelves.starts[shelves] + places, last=not held_out)
        totals = np.bincount(shelves, difficulties if held_out else losses, len(counts))
        self._loss, self._support = totals / np.maximum(support, 1), support
