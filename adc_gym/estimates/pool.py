"""Judging each source by its unlabelled items, on whatever metric the task has.

Labels are imagined for a sample of the source from the model's own beliefs, and the model is scored against them. The
prediction log then says how far such imagined scores have been from real ones in that source. Picked items are harder
than the rest, but they are so on both sides of that comparison, so no label need be spent on a random probe.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.observation import Estimate
from adc_gym.core.pool_view import PoolView
from adc_gym.core.prediction_log import Predictions
from adc_gym.data.ragged import ragged_range
from adc_gym.data.split import ranks_within, shuffle_by_source
from adc_gym.estimates.beliefs import Beliefs, ClassBeliefs, fit_beliefs
from adc_gym.estimates.current import current_scores
from adc_gym.estimates.estimators import Estimator
from adc_gym.estimates.evidence import Evidence, PoolSample
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.learners.base import Learner
from adc_gym.learners.reading import candidates_of
from adc_gym.tasks.objectives import Objective

_ITEMS_PER_SOURCE = 200
_LEAST_ITEMS_PER_SOURCE = 20
_MOST_ITEMS = 4000
_RECENT_SHARE = 2 / 3  # Of the log. Earlier models say little about the present one.
_MOST_LOGGED = 3000
_NUM_DRAWS = 16
_PRIOR_ITEMS = 30.0
_LARGEST_CORRECTION = 2.0
_GROWTH_BETWEEN_ESTIMATES = 1.15
_GROWTH_BETWEEN_DETECTIONS = 1.3
_IMAGES_PER_SOURCE = 50


def sample_items(sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The items that stand for each source."""
    size = np.clip(_MOST_ITEMS // (sources.max() + 1), _LEAST_ITEMS_PER_SOURCE, _ITEMS_PER_SOURCE)
    return np.flatnonzero(ranks_within(sources, rng) < size)


def pool_estimate(
    objective: Objective, evidence: FreshEvidence, outputs: Tensor, sources: np.ndarray, bought: Tensor
) -> Estimate:
    """Each source's shortfall from a perfect score, such as its error rate.

    Args:
        outputs: The present model's, for a sample of the pool with these `sources`.
        bought: All labels so far.
    """
    num_sources = len(evidence.noise.rates)
    logged = _recent(evidence.log.batches, outputs, bought)
    logged = logged.rows(np.flatnonzero(evidence.noise.rates[logged.sources] == 0))  # Random labels teach nothing.
    beliefs = fit_beliefs(objective, logged.outputs, logged.labels, bought)
    generator = torch.Generator().manual_seed(len(bought))
    imagined = _imagined_shortfalls(objective, beliefs, outputs, sources, num_sources, generator)
    expected = _imagined_shortfalls(objective, beliefs, logged.outputs, logged.sources, num_sources, generator)
    actual = _shortfalls(objective, beliefs, logged.outputs, logged.labels, logged.sources, num_sources)

    num_logged = np.bincount(logged.sources, minlength=num_sources) * np.isfinite(expected + actual)
    expected_total = num_logged * np.nan_to_num(expected)
    actual_total = num_logged * np.nan_to_num(actual)
    prior = _PRIOR_ITEMS * expected_total.sum() / max(num_logged.sum(), 1) + np.finfo(float).tiny
    corrections = (actual_total + prior) / (expected_total + prior)
    # Far more errors than the model expects are more likely wrong labels, which more of them would not mend.
    loss = imagined * corrections.clip(1 / _LARGEST_CORRECTION, _LARGEST_CORRECTION)
    if not objective.classes:
        loss = loss / _shortfall(objective, beliefs, bought.mean(0).expand_as(bought), bought, or_else=1)
    measured = np.isfinite(loss)
    counts = np.bincount(logged.sources, minlength=num_sources)
    return Estimate(np.where(measured, loss, 0), np.where(measured, counts + 1, 0))


class PoolEstimator(Estimator):
    """The estimator `pool`. It looks again whenever the model has learnt from enough more labels."""

    STATE = ("_latest", "_num_learnt")
    reads_log = True
    _growth_between_estimates = _GROWTH_BETWEEN_ESTIMATES

    def __init__(self, pool: PoolView, rng: np.random.Generator) -> None:
        assert pool.sources is not None
        self._pool = pool
        self._items = sample_items(pool.sources, rng)
        self._sources = pool.sources[self._items]
        self._latest = Estimate(np.zeros(0), np.zeros(0))
        self._num_learnt = 0

    def estimate(self, learner: Learner, evidence: FreshEvidence) -> Estimate:
        if learner.num_learnt >= self._growth_between_estimates * self._num_learnt:
            self._num_learnt = learner.num_learnt
            self._latest = self._look(learner, evidence)
        return self._latest

    def _look(self, learner: Learner, evidence: FreshEvidence) -> Estimate:
        outputs = candidates_of(learner, self._pool.take_inputs, self._items).outputs().cpu()
        bought = learner.collection.labels.cpu()
        return pool_estimate(learner.objective, evidence, outputs, self._sources, bought)


class DetectionEstimator(PoolEstimator):
    """The estimator `pool` for boxes. A detector is slow to look, so it looks less often and at fewer images."""

    _growth_between_estimates = _GROWTH_BETWEEN_DETECTIONS

    def __init__(self, pool: PoolView, rng: np.random.Generator) -> None:
        super().__init__(pool, rng)
        assert pool.sources is not None
        self._items = shuffle_by_source(pool.sources, rng)
        self._sources = pool.sources[self._items]

    def _look(self, learner: Learner, evidence: FreshEvidence) -> Estimate:
        """A source without a labelled object counts as average."""
        counts = learner.collection.index.counts
        is_learnt = np.isin(self._pool.ids[self._items], learner.collection.ids)
        unlearnt_first = np.lexsort((is_learnt, self._sources))
        sampled = unlearnt_first[ragged_range(np.bincount(self._sources)) < _IMAGES_PER_SOURCE]
        outputs = candidates_of(learner, self._pool.take_inputs, self._items[sampled]).outputs().cpu()
        sample = PoolSample(np.full(len(sampled), -1), self._sources[sampled], outputs)
        known = Evidence(learner.num_learnt, sample, evidence.log.batches)
        scores = current_scores(learner.objective, known, len(counts), num_draws=_NUM_DRAWS)
        losses = [1 - score.score for score in scores if score]
        average = np.mean(losses) if losses else 1.0
        return Estimate(np.array([1 - score.score if score else average for score in scores]), counts + 1.0)


def _recent(batches: Sequence[Predictions], outputs: Tensor, labels: Tensor) -> Predictions:
    """The newest rows of the log as one batch, on the CPU. `outputs` and `labels` give their shapes."""
    sources = np.concatenate([np.zeros(0, np.int64), *(batch.sources for batch in batches)])
    rows = np.arange(len(sources))
    everything = Predictions(
        0,
        rows,
        sources,
        torch.cat([batch.outputs.cpu() for batch in batches] or [outputs[:0]]),
        torch.cat([batch.labels.cpu() for batch in batches] or [labels[:0]]),
        np.zeros(len(rows), bool),
    )
    size = min(round(_RECENT_SHARE * len(rows)), _MOST_LOGGED)
    if batches:
        size = max(size, len(batches[-1].items))  # A batch is in order of source, so it is never cut.
    return everything.rows(rows[len(rows) - size :])


def _imagined_shortfalls(
    objective: Objective,
    beliefs: Beliefs,
    outputs: Tensor,
    sources: np.ndarray,
    num_sources: int,
    generator: torch.Generator,
) -> np.ndarray:
    shortfalls = np.full(num_sources, np.nan)
    for source in np.unique(sources):
        own = outputs[sources == source]
        labels = beliefs.imagine(own, _NUM_DRAWS, generator)
        shortfalls[source] = _shortfall(objective, beliefs, own.repeat_interleave(_NUM_DRAWS, 0), labels)
    return shortfalls


def _shortfalls(
    objective: Objective, beliefs: Beliefs, outputs: Tensor, labels: Tensor, sources: np.ndarray, num_sources: int
) -> np.ndarray:
    shortfalls = np.full(num_sources, np.nan)
    for source in np.unique(sources):
        shortfalls[source] = _shortfall(objective, beliefs, outputs[sources == source], labels[sources == source])
    return shortfalls


def _shortfall(objective: Objective, beliefs: Beliefs, outputs: Tensor, labels: Tensor, or_else: float = 0) -> float:
    """How far the score is from that of the right answers; `or_else` in place of 0."""
    # What a built-in metric gives the right classes depends only on which of them occur.
    right = labels.unique() if isinstance(beliefs, ClassBeliefs) and not objective.metric.is_own else labels
    perfect = beliefs.perfect_outputs(right)
    if objective.classes and outputs.numel() == len(labels):  # One logit for two classes.
        perfect = (perfect[:, 1] - perfect[:, 0]).view(-1, *outputs.shape[1:])
    gap = objective.metric.sign * (objective.score(perfect, right) - objective.score(outputs, labels))
    return or_else if gap <= 0 else gap
