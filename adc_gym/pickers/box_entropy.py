"""For detection: the images whose detections are most in doubt, by the sum of their binary entropies."""

import numpy as np
from torch import Tensor

from adc_gym.picking.candidates import Candidates, detection_entropies, highest


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    return highest(detection_entropies(candidates.confidences()).sum(1), count)
