"""The items with the smallest gap between their two likeliest classes."""

import numpy as np
from torch import Tensor

from adc_gym.picking.candidates import Candidates, highest


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    probabilities = candidates.probabilities()
    first, likeliest = probabilities.max(1, keepdim=True)
    second = probabilities.scatter(1, likeliest, 0).amax(1)
    margins = first[:, 0] - second
    return highest(-margins, count)
