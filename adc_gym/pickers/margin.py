"""The items with the smallest gap between their two likeliest classes."""

import numpy as np
from torch import Tensor

from adc_gym.picking.candidates import Candidates, highest, two_likeliest


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    first, second = two_likeliest(candidates.probabilities())
    margins = first - second
    return highest(-margins, count)
