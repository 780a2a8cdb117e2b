"""BADGE (Ash et al., 2020): k-means++ seeding on the last layer's gradients under the predicted labels."""

import numpy as np
import torch

from adc_gym.picking.candidates import Candidates
from adc_gym.picking.points import Points

_PROPOSALS = 256


def gradients(candidates: Candidates) -> Points:
    """An item's gradient is (probabilities - one-hot of the likeliest class) x features."""
    probabilities = candidates.probabilities()
    likeliest = probabilities.argmax(1, keepdim=True)
    errors = probabilities.scatter_add(1, likeliest, -torch.ones_like(probabilities[:, :1]))
    return Points(errors, candidates.features())


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> list[int]:
    """Starts from the longest gradient, then draws each item with a chance that follows its squared distance.

    Proposals are drawn from distances that are a few picks old, and accepted with the ratio of the true distance
    to the old one. That gives exactly the same distribution, with one pass over the pool for many picks.
    """
    points = gradients(candidates)
    nearest = torch.full_like(points.norms, torch.inf)
    picks = [int(points.norms.argmax())]
    new_picks = picks.copy()
    while len(picks) < count:
        points.approach(nearest, points[new_picks])
        nearest[new_picks] = 0
        old_distances = nearest.double().cpu().numpy()
        if not old_distances.any():  # Only duplicates are left.
            unpicked = np.setdiff1d(np.arange(len(old_distances)), picks)
            return picks + rng.permutation(unpicked)[: count - len(picks)].tolist()
        proposals = rng.choice(len(old_distances), _PROPOSALS, p=old_distances / old_distances.sum())
        proposed = points[proposals.tolist()]
        are_different = proposals[:, None] != proposals
        between = proposed.distances(proposed).cpu().numpy() * are_different
        distances = old_distances[proposals]
        thresholds = rng.random(_PROPOSALS) * distances
        new_picks = []
        for index, item in enumerate(proposals.tolist()):
            if distances[index] > thresholds[index] and len(picks) + len(new_picks) < count:
                new_picks.append(item)
                distances = np.minimum(distances, between[index])
        picks += new_picks
    return picks
