"""Draws of the present model's score in a source, where an item may have several classes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from adc_gym.estimates.beliefs import LabelSetBeliefs
from adc_gym.estimates.evidence import PoolSample, Rows
from adc_gym.tasks.objectives import Objective

_IMAGINED_PER_ITEM = 4
_LEAST_OWN_ITEMS = 10  # A source with fewer takes its correction from all sources, as if it had this many.
_MOST_RESAMPLED = 500


def label_set_scores(
    objective: Objective, rows: Rows, pool: PoolSample, num_draws: int, rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    """The score against imagined labels on the pool, corrected by how far such a score is off on the labelled items.

    Each draw resamples both sets of items.
    """
    beliefs = LabelSetBeliefs.fit(rows.outputs, rows.labels, rows.labels, objective)
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))

    def imagined_score(outputs: Tensor) -> float:
        labels = beliefs.imagine(outputs, _IMAGINED_PER_ITEM, generator)
        return objective.score(outputs.repeat_interleave(_IMAGINED_PER_ITEM, 0), labels)

    def draw(source: int) -> np.ndarray:
        unlabelled = np.flatnonzero(pool.sources == source)
        weights = rows.weights * (rows.sources == source)
        size = int(np.clip(weights.sum(), _LEAST_OWN_ITEMS, _MOST_RESAMPLED))
        if weights.sum() < _LEAST_OWN_ITEMS:
            weights = rows.weights
        scores = []
        for _ in range(num_draws):
            known = rng.choice(len(weights), size, p=weights / weights.sum())
            correction = objective.score(rows.outputs[known], rows.labels[known]) - imagined_score(rows.outputs[known])
            scores.append(imagined_score(pool.outputs[rng.choice(unlabelled, len(unlabelled))]) + correction)
        return np.clip(scores, 0, 1)

    return draw
