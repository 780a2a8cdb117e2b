"""DBAL (Gal et al., 2017): the highest entropy of the prediction averaged over dropout masks."""

import numpy as np
from torch import Tensor

from adc_gym.picking.candidates import Candidates, entropy, highest


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    return highest(entropy(candidates.samples().mean(0)), count)
