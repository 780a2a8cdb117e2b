"""For a detector with a mixture head: the images with the most uncertain detection (Choi et al., 2021)."""

import numpy as np
import torch
from torch import Tensor

from adc_gym.picking.candidates import Candidates

_LEAST_SCORE = 0.5
_LEAST_SPREAD = 1e-12


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    uncertainties = candidates.uncertainties()
    scores = image_scores(uncertainties, candidates.confidences() >= _LEAST_SCORE).cpu()
    shuffled = torch.from_numpy(rng.permutation(len(scores)))  # Images without a detection come last, in any order.
    return shuffled[scores[shuffled].argsort(descending=True, stable=True)[:count]]


def image_scores(uncertainties: Tensor, counted: Tensor) -> Tensor:
    """Each image's highest uncertainty, once each kind is standardised over the `counted` detections of all images."""
    scores = torch.full_like(uncertainties[0], -torch.inf)
    if counted.any():
        values = uncertainties[:, counted]
        spreads, means = torch.std_mean(values, 1, correction=0, keepdim=True)
        scores[counted] = ((values - means) / spreads.clamp(min=_LEAST_SPREAD)).amax(0)
    return scores.amax(1)
