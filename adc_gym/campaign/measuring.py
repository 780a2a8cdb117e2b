"""Measuring a model that has just been trained, while it is at hand."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.histories import Point, as_point, keep_scores
from adc_gym.campaign.items import at_hand, fetch
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import StoredLog, for_all_classes, keep_left_out, label_rows, read_log
from adc_gym.campaign.stored_outputs import Outputs
from adc_gym.core.prediction_log import Predictions
from adc_gym.data.split import Split
from adc_gym.estimates.current import can_estimate, current_scores
from adc_gym.estimates.evidence import Evidence, PoolSample, sample_rows
from adc_gym.estimates.intervals import ENOUGH_ITEMS, Score, score_on_tests
from adc_gym.learners.base import Learner
from adc_gym.learners.reading import candidates_of
from adc_gym.tasks.task import Task


class Measurement(NamedTuple):
    """Lists are by source.

    Attributes:
        setup: What the model was trained with.
        points: What to report, of the origin `test` or `estimate`.
        estimates: The scores without any test label, which alone may steer the agent.
    """

    setup: Setup
    points: list[Point | None]
    estimates: list[Score | None]
    left_out: Predictions | None

    def keep(self, store: Store) -> None:
        keep_scores(store, self.setup, self.points, self.estimates)
        keep_left_out(store, self.left_out)


@dataclass(frozen=True)
class Measurer:
    """All that measuring needs, read from the store.

    Attributes:
        task: Its pool has the items `numbers`, which have labels, and then the items `sampled`.
        random: Whether each of `numbers` was drawn at random.
        tests: The user's own test items, if there are any.
    """

    setup: Setup
    num_sources: int
    task: Task
    numbers: np.ndarray
    sampled: np.ndarray
    random: np.ndarray
    log: StoredLog
    tests: Split | None

    @classmethod
    def read(
        cls, store: Store, task: Task, numbers: Sequence[int], sampled: Sequence[int], device: str | None
    ) -> "Measurer":
        random = np.isin(numbers, store.random_items())
        tests = _read_tests(store, task.encoder, device)
        log = read_log(store)
        return cls(store.setup, store.num_sources, task, np.array(numbers), np.array(sampled), random, log, tests)

    def measure(self, learner: Learner, halves: Outputs | None) -> Measurement:
        """A source with enough test items is scored on those alone. A few are added to the other evidence."""
        objective = self.task.objective
        tests = self._test_predictions(learner)
        left_out = self._of_labelled(learner.leave_one_out(), len(self.numbers))
        estimates: list[Score | None] = [None] * self.num_sources
        scores = estimates
        if can_estimate(objective) and len(self.sampled):
            evidence = self._evidence(learner, halves, left_out)
            estimates = current_scores(objective, evidence, self.num_sources)
            scores = estimates
            if tests is not None and np.bincount(tests.sources, minlength=self.num_sources).min() < ENOUGH_ITEMS:
                scores = current_scores(objective, replace(evidence, test=tests), self.num_sources)

        points = [as_point(score, len(self.numbers), "estimate") for score in scores]
        if tests is not None:
            for source in np.unique(tests.sources).tolist():
                own = tests.rows(np.flatnonzero(tests.sources == source))
                if len(own.items) >= ENOUGH_ITEMS or points[source] is None:
                    tested = score_on_tests(objective, own.outputs, own.labels)
                    points[source] = as_point(tested, len(self.numbers), "test") or points[source]
        return Measurement(self.setup, points, estimates, left_out)

    def _evidence(self, learner: Learner, halves: Outputs | None, left_out: Predictions | None) -> Evidence:
        num_labels = len(self.numbers)
        sources = self.task.pool.sources[num_labels:]
        rows = sample_rows(sources, np.random.default_rng(self.setup.seed), self.setup.kind)
        pool = PoolSample(self.sampled[rows], sources[rows], self._outputs(learner, self.task.pool, num_labels + rows))
        log = self.log.batches_from("model", "halves") if halves is None else []
        of_halves = halves and self._of_labelled(torch.from_numpy(halves.rows), halves.model_labels)
        return Evidence(num_labels, pool, log, of_halves, left_out, is_cross_validated=learner.cross_validates)

    def _of_labelled(self, outputs: Tensor | None, model_labels: int) -> Predictions | None:
        if outputs is None:
            return None
        rows = np.arange(len(self.numbers))
        pool = self.task.pool
        outputs = for_all_classes(self.setup, outputs.cpu())
        return Predictions(model_labels, self.numbers, pool.sources[rows], outputs, pool.take_labels(rows), self.random)

    def _test_predictions(self, learner: Learner) -> Predictions | None:
        if self.tests is None:
            return None
        rows = np.arange(len(self.tests))
        outputs = self._outputs(learner, self.tests, rows)
        labels = self.tests.take_labels(rows)
        items = -1 - rows  # Unlike those of the pool.
        return Predictions(len(self.numbers), items, self.tests.sources, outputs, labels, np.ones(len(rows), bool))

    def _outputs(self, learner: Learner, split: Split, rows: np.ndarray) -> Tensor:
        return for_all_classes(self.setup, candidates_of(learner, split.take_inputs, rows).outputs().cpu())


def _read_tests(store: Store, encoder: Any, device: str | None) -> Split | None:
    labels = dict(store.test_labels())
    numbers = at_hand(store, list(labels))
    if not numbers:
        return None
    items = fetch(store, numbers)
    rows = label_rows(store.setup, [json.loads(labels[number]) for number in numbers])
    return Split(encoder.encode(items.table, device), rows, np.arange(len(numbers)), items.sources)
