"""For detection: the images whose detections are most in doubt, by the sum of their binary entropies."""

import numpy as np
import torch
from torch import Tensor

from adc_gym.picking.candidates import Candidates, entropy, highest

_LEAST_SCORE = 0.1  # Every image has many faint detections, which would drown the doubtful ones.


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    scores = candidates.confidences()
    doubts = entropy(torch.stack([scores, 1 - scores], 2))
    # The first term ranks the images of a model that is not yet sure of anything.
    return highest(1e-3 * doubts.amax(1) + (doubts * (scores >= _LEAST_SCORE)).sum(1), count)
