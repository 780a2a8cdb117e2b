"""Coreset (Sener and Savarese, 2018): each pick is the item farthest from all that are labelled or picked."""

import numpy as np
import torch

from adc_gym.picking.candidates import Candidates
from adc_gym.picking.points import Points

_SHORTLIST = 512
_PICKED = -1  # Below every distance, so that no item is picked twice.


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> list[int]:
    """Distances only fall, so picks come from a shortlist for as long as they beat its last old distance."""
    features = candidates.features()
    centre = features.mean(0)  # Far from the origin, float32 would lose the distances in the norms.
    points = Points(features - centre)
    centres = Points(candidates.labelled_features() - centre)
    nearest = torch.full_like(points.norms, torch.inf)
    picks: list[int] = []
    if not len(centres):
        picks.append(int(points.norms.argmax()))
        centres = points[picks]
    while len(picks) < count:
        points.approach(nearest, centres)
        nearest[picks] = _PICKED
        old_distances, shortlist = nearest.topk(min(_SHORTLIST, len(points) - len(picks)))
        between = points[shortlist].distances(points[shortlist]).cpu().numpy()
        distances = old_distances.cpu().numpy().copy()
        items = shortlist.tolist()
        threshold = distances[-1]
        num_earlier = len(picks)
        farthest = distances.argmax()
        while len(picks) < count and distances[farthest] >= threshold:
            picks.append(items[farthest])
            distances = np.minimum(distances, between[farthest])
            distances[farthest] = _PICKED
            farthest = distances.argmax()
        centres = points[picks[num_earlier:]]
    return picks
