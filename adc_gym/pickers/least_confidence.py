"""The items whose likeliest class is least likely."""

import numpy as np
from torch import Tensor

from adc_gym.picking.candidates import Candidates, highest


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    return highest(-candidates.probabilities().amax(1), count)
