"""The items whose predictions have the highest entropy."""

import numpy as np
from torch import Tensor

from adc_gym.picking.candidates import Candidates, entropy, highest


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    return highest(entropy(candidates.probabilities()), count)
