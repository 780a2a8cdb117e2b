"""All that is known about the present model without a validation set, as rows that can be compared with labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.prediction_log import Predictions
from adc_gym.data.split import ranks_within

_ITEMS_PER_SOURCE = 1000
_DETECTED_PER_SOURCE = 100  # An image has many detections, and they are slow to get.
_LEAST_ITEMS_PER_SOURCE = 50
_MOST_ITEMS = 12_000
_MOST_AGE = np.log(8)  # A model with under an eighth of the labels says little about the present one.
_OVERFIT_POWER = 1.5


class PoolSample(NamedTuple):
    """A fair sample of each source, labelled or not. `items` are named as in the log."""

    items: np.ndarray
    sources: np.ndarray
    outputs: Tensor


class Rows(NamedTuple):
    """Outputs for labelled items, each from a model that had not learnt the item.

    Attributes:
        picked: Whether a picker chose the item.
        age: The logarithm of the labels now over those that the scoring model had.
        overfit: How overconfident the outputs should be, where the present model's on new items count as 1.
        weights: They add up to 1 over the rows of an item, so that no label counts twice.
    """

    items: np.ndarray
    sources: np.ndarray
    outputs: Tensor
    labels: Tensor
    picked: np.ndarray
    age: np.ndarray
    overfit: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Evidence:
    """On the CPU.

    Attributes:
        num_labels: How many the present model has learnt from.
        pool: Its outputs for a sample of the pool.
        log: What earlier models said about items before learning them.
        halves: What models of half its labels say about the other half.
        left_out: What it would say of each item without that item's label, if the learner can tell.
        test: What it says about items that it never learns.
        is_cross_validated: Whether nothing was tuned on `left_out`. Then `log` and `halves` would only mislead.
    """

    num_labels: int
    pool: PoolSample
    log: Sequence[Predictions]
    halves: Predictions | None = None
    left_out: Predictions | None = None
    test: Predictions | None = None
    is_cross_validated: bool = False

    def rows(self) -> Rows | None:
        """The best row of an item comes last. None if no labelled item was scored."""
        recent = [batch for batch in self.log if self._age(batch) <= _MOST_AGE] or self.log[-1:]
        weaker = [] if self.left_out and self.is_cross_validated else [*recent, self.halves]
        kinds = (*weaker, self.left_out, self.test)
        batches = [batch for batch in kinds if batch is not None and len(batch.items)]
        if not batches:
            return None
        sizes = [len(batch.items) for batch in batches]
        joined = Predictions.joined(batches)
        _, codes, repeats = np.unique(joined.items, return_inverse=True, return_counts=True)
        return Rows(
            joined.items,
            joined.sources,
            joined.outputs,
            joined.labels,
            ~joined.random,
            np.repeat([self._age(batch) for batch in batches], sizes),
            np.repeat([self._overfit(batch) for batch in batches], sizes),
            1 / repeats[codes],
        )

    def unseen_pool(self, rows: Rows) -> PoolSample:
        """The sample as if all of it were new to the model.

        A model is too sure of the items that it has learnt. Dropping those would drop the hard ones, which were picked,
        so they get the outputs of a model that had not learnt them.
        """
        best_row = {item: row for row, item in enumerate(rows.items.tolist())}
        found = torch.tensor([best_row.get(item, -1) for item in self.pool.items.tolist()])
        outputs = self.pool.outputs.cpu().clone()
        outputs[found >= 0] = rows.outputs[found[found >= 0]]
        return self.pool._replace(outputs=outputs)

    def _overfit(self, batch: Predictions) -> float:
        """A model is tuned until its leave-one-out predictions look right, which leaves it too sure of new items.

        That fades fast as the labels grow.
        """
        if batch is self.left_out:
            return 1 if self.is_cross_validated else 0
        return 1 if batch is self.halves else float(np.exp(_OVERFIT_POWER * self._age(batch)))

    def _age(self, batch: Predictions) -> float:
        return float(np.log(max(self.num_labels, 1) / max(batch.model_labels, 1)).clip(min=0))


def sample_rows(sources: np.ndarray, rng: np.random.Generator, kind: str) -> np.ndarray:
    """Those of a pool that make a `PoolSample`, for that kind of task."""
    most = _DETECTED_PER_SOURCE if kind == "detection" else _ITEMS_PER_SOURCE
    size = np.clip(_MOST_ITEMS // (sources.max() + 1), _LEAST_ITEMS_PER_SOURCE, most)
    return np.flatnonzero(ranks_within(sources, rng) < size)
