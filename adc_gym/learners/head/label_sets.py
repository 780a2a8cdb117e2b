"""Multi-label answers from the head, which fits each class as a number between 0 and 1."""

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.learners.head.calibration import blend, fit_logit_weights, floored

PRIOR_WEIGHTS = (1.0, 0.0, 0.0)
MOST_PAIRS = 200_000  # Of an item and a class.


def fit_link(held_out: Tensor, labels: Tensor) -> Tensor:
    """The weights that turn means into calibrated logits, shared by the classes. Both have shape (n, classes)."""
    every = held_out.numel() // MOST_PAIRS + 1
    no_and_yes = F.pad(_readings(held_out[::every].reshape(-1, 1)), (1, 0))
    return fit_logit_weights(no_and_yes, labels[::every].flatten().long(), torch.tensor(PRIOR_WEIGHTS))


def linked_logits(means: Tensor, link: Tensor) -> Tensor:
    return blend(_readings(means), link)


def _readings(means: Tensor) -> Tensor:
    """Their log-odds, their distance from a half, and a constant that undoes the shrinking of rare classes."""
    log_odds = (floored(means) / floored(1 - means)).log()
    return torch.stack([log_odds, 4 * (means - 0.5), torch.ones_like(means)])
