"""Coreset (Sener and Savarese, 2018): each pick is the item farthest from all that are labelled or picked."""

import numpy as np
import torch

from adc_gym.picking.candidates import Candidates
from adc_gym.picking.points import Points

_SHORTLIST = 512


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> list[int]:
    """Distances only fall, so picks come from a shortlist for as long as they beat its last old distance."""
    features = candidates.features()
    centre = features.mean(0)  # Far from the origin, float32 would lose the distances in the norms.
    points, centres = Points(features - centre), Points(candidates.labelled_features() - centre)
    nearest = torch.full_like(points.norms, torch.inf)
    picks: list[int] = []
    if not len(centres):
        picks.append(int(points.norms.argmax()))
        centres = points[picks]
    while len(picks) < count:
        points.approach(nearest, centres)
        nearest[picks] = -1
        distances, shortlist = nearest.topk(min(_SHORTLIST, len(points) - len(picks)))
        between = points[shortlist].distances(points[shortlist]).cpu().numpy()
        true, items, first = distances.cpu().numpy().copy(), shortlist.tolist(), len(picks)
        bar = true[-1]
        while len(picks) < count and true[best := true.argmax()] >= bar:
            picks.append(items[best])
            true = np.minimum(true, between[best])
            true[best] = -1
        centres = points[picks[first:]]
    return picks
