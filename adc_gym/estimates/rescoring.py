"""Judging sources by scoring their collected items again."""

import numpy as np

from adc_gym.core.observation import Estimate
from adc_gym.core.source_index import FIRST_PROBE, PROBE_EVERY, count_probes
from adc_gym.data.ragged import ragged_range
from adc_gym.estimates.estimators import Estimator
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.learners.base import Learner


class Rescoring(Estimator):
    """As `empirical` it gives the last weights' mean loss, as the paper does.

    As `held-out` it gives the reported weights' mean difficulty on the probes, which are then kept out of training.
    """

    STATE = ("_rng", "_calls", "_latest")

    def __init__(
        self, rng: np.random.Generator, *, probes_only: bool, refresh_every: int, subset_size: int | None
    ) -> None:
        self._rng = rng
        self._probes_only = probes_only
        self._refresh_every = refresh_every
        self._subset_size = subset_size
        self._calls = 0
        self._latest = Estimate(np.zeros(0), np.zeros(0))

    def estimate(self, learner: Learner, evidence: FreshEvidence) -> Estimate:
        if self._calls % self._refresh_every == 0:
            self._latest = self._rescore(learner)
        self._calls += 1
        return self._latest

    def _rescore(self, learner: Learner) -> Estimate:
        index = learner.collection.index
        counts = count_probes(index.counts) if self._probes_only else index.counts
        support = counts.copy() if self._subset_size is None else np.minimum(counts, self._subset_size)
        if not support.any():
            return Estimate(np.zeros(len(counts)), support)
        sources = np.arange(len(counts)).repeat(support)
        places = ragged_range(support)
        if self._subset_size is not None:
            # Evenly spaced from a random start: distinct items, each as likely as any other.
            offsets = self._rng.integers(np.maximum(counts, 1))
            places = (places * counts[sources] + offsets[sources]) // support[sources]
        if self._probes_only:
            places = places * PROBE_EVERY + FIRST_PROBE
        held_out = index.hold_out_probes
        outputs, labels = learner.collected_outputs(index.starts[sources] + places, last=not held_out)
        losses, difficulties = learner.objective.assess(outputs, labels)
        values = (difficulties if held_out else losses).float().cpu().numpy()
        weights = learner.objective.emphasis(labels, learner.collection.labels).cpu().numpy()
        total_weights = np.bincount(sources, weights, len(counts))
        return Estimate(
            np.bincount(sources, weights * values, len(counts)) / np.where(support, total_weights, 1), support
        )
