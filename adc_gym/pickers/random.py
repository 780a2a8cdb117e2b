"""Items at random, as the paper's theory assumes."""

import numpy as np

from adc_gym.picking.candidates import Candidates


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(candidates), count, replace=False)
