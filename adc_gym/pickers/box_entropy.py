"""For detection: the images whose detections are most in doubt, by the sum of their binary entropies."""

import numpy as np
import torch
from torch import Tensor

from adc_gym.picking.candidates import Candidates, entropy, highest

_LEAST_SCORE = 0.1  # Every image has many faint detections, which would drown the doubtful ones.
_TIE_BREAK_WEIGHT = 1e-3


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    scores = candidates.confidences()
    entropies = entropy(torch.stack([scores, 1 - scores], 2))
    total = (entropies * (scores >= _LEAST_SCORE)).sum(1)
    tie_break = _TIE_BREAK_WEIGHT * entropies.amax(1)  # Ranks the images of a model not yet sure of anything.
    return highest(tie_break + total, count)
