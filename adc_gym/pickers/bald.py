"""BALD (Houlsby et al., 2011): the items on which dropout masks disagree most."""

import numpy as np
from torch import Tensor

from adc_gym.errors import InputError
from adc_gym.picking.candidates import Candidates, entropy, highest


def make(candidates: Candidates, count: int, rng: np.random.Generator) -> Tensor:
    samples = candidates.samples()
    if len(candidates) > 1 and all(sample.equal(samples[0]) for sample in samples[1:]):
        raise InputError("BALD needs samples that differ, but all are the same; the model has nothing random in it")
    entropy_of_mean = entropy(samples.mean(0))
    mean_entropy = sum(entropy(sample) for sample in samples) / len(samples)
    return highest(entropy_of_mean - mean_entropy, count)
