"""BADGE (Ash et al., 2020): k-means++ seeding on the last layer's gradients under the predicted labels."""

import numpy as np
import torch

from adc_gym.picking.candidates import Candidates
from adc_gym.picking.points import Points

_PROPOSALS = 256


def gradients(candidates: Candidates) -> Points:
    """An item's gradient is (probabilities - one-hot of the likeliest class) x features."""
    probabilities = candidates.probabilities()
    errors = probabilities.scatter_add(1, probabilities.argmax(1, keepdim=True), -torch.ones_like(probabilities[:, :1]))
    return Points(errors, candidates.features())


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> list[int]:
    """Starts from the longest gradient, then draws each item with a chance that follows its squared distance.

    Proposals are drawn from distances that are a few picks old, and accepted with the ratio of the true distance
    to the old one. That gives exactly the same distribution, with one pass over the pool for many picks.
    """
    points = gradients(candidates)
    nearest = torch.full_like(points.norms, torch.inf)
    picks: list[int] = []
    new = [int(points.norms.argmax())]
    while len(picks := picks + new) < count:
        points.approach(nearest, points[new])
        nearest[new] = 0
        old = nearest.double().cpu().numpy()
        if not old.any():  # Only duplicates are left.
            return picks + rng.permutation(np.setdiff1d(np.arange(len(old)), picks))[: count - len(picks)].tolist()
        proposals = rng.choice(len(old), _PROPOSALS, p=old / old.sum())
        proposed = points[proposals.tolist()]
        between = proposed.distances(proposed).cpu().numpy() * (proposals[:, None] != proposals)
        true, bars, new = old[proposals], rng.random(_PROPOSALS) * old[proposals], []
        for index, item in enumerate(proposals.tolist()):
            if true[index] > bars[index] and len(picks) + len(new) < count:
                new.append(item)
                true = np.minimum(true, between[index])
    return picks
