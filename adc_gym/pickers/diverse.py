"""Representative items at first, then uncertain ones that are unlike each other and unlike those labelled."""

import numpy as np
import torch
from torch import Tensor

from adc_gym.picking.candidates import Candidates, detection_entropies, two_likeliest
from adc_gym.picking.points import Points

_UNCERTAIN_PER_PICK = 4
_MOST_CONSIDERED = 4096
_PICKS_PER_PASS = _MOST_CONSIDERED // _UNCERTAIN_PER_PICK


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    """Greedy k-medoids on the most doubtful items, weighted by their doubt, beside the labelled items as medoids.

    For numbers only the first items are chosen so, and later ones at random: doubtful and odd items are mostly noise
    there, and picking them raised the error.
    """
    covered = candidates.recent_features().detach().cpu().float().nan_to_num(0, 0, 0)
    rows = torch.from_numpy(rng.permutation(len(candidates)))
    only_doubtful = len(covered) > 0
    if only_doubtful and not (candidates.has_classes or candidates.has_boxes):
        return rows[:count]
    features = candidates.features().detach().cpu().float()
    weights = features.new_ones(len(features))
    if only_doubtful:
        doubts = _box_doubts(*candidates.detections()) if candidates.has_boxes else _doubts(candidates.probabilities())
        weights = doubts.detach().cpu().float().nan_to_num(1, 1, 1)
        rows = rows[weights[rows].argsort(descending=True, stable=True)]
    picks = []
    for start in range(0, count, _PICKS_PER_PASS):
        size = min(count - start, _PICKS_PER_PASS)
        considered = rows[: _UNCERTAIN_PER_PICK * size if only_doubtful else _MOST_CONSIDERED]
        points = features.index_select(0, considered).nan_to_num(0, 0, 0)
        medoids = _medoids(points, weights[considered], covered, size)
        picked = considered[medoids]
        picks.append(picked)
        if start + size < count:
            covered = torch.cat([covered, points[medoids]])
            rows = rows[~torch.isin(rows, picked)]
    return torch.cat(picks)


def _doubts(probabilities: Tensor) -> Tensor:
    """From 0 for a sure answer to 1 for a tie between the two likeliest classes."""
    first, second = two_likeliest(probabilities)
    return (1 - first + second).square()


def _box_doubts(scores: Tensor, classes: Tensor) -> Tensor:
    """mAP counts all classes alike, so a rare class weighs more, and each further box of a class in an image less."""
    codes = classes.clamp(min=0)
    by_class = scores.new_zeros((len(scores), int(codes.max()) + 1)).scatter_add_(1, codes, detection_entropies(scores))
    return (by_class / (by_class.sum(0) + 1)).sqrt().sum(1).square()


def _medoids(points: Tensor, weights: Tensor, covered: Tensor, count: int) -> list[int]:
    """Each pick most lowers the weighted sum of squared distances to the nearest pick or covered point."""
    own = Points(points)
    distances = own.distances(own).numpy()
    nearest = own.distances(Points(covered)).amin(0).numpy() if len(covered) else distances.max(1)
    row_weights = weights.numpy()

    def savings(rows: np.ndarray | slice) -> np.ndarray:
        return row_weights[rows] @ np.maximum(nearest[rows, None] - distances[rows], 0)

    picks: list[int] = []
    with np.errstate(over="ignore", invalid="ignore"):  # A diverged model's features may be huge.
        gains = np.nan_to_num(savings(slice(None)), posinf=0)
        for _ in range(count):
            pick = int(gains.argmax())
            picks.append(pick)
            closer = np.flatnonzero(distances[:, pick] < nearest)
            gains -= savings(closer)
            nearest[closer] = distances[closer, pick]
            gains += savings(closer)
            gains[pick] = -np.inf
    return picks
