"""What an agent sees."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from adc_gym.core.ledger import Ledger

LOSS_LIMIT = 1e6  # Observed losses and rewarded scores stay within this, also when a model diverges.

Observation = dict[str, np.ndarray]


class Estimate(NamedTuple):
    """Each source's loss, and its support: the number of items behind that. Both have the shape (N * K,)."""

    loss: np.ndarray
    support: np.ndarray


def observe(ledger: Ledger, estimate: Estimate, *, may_buy: bool, remaining: float) -> Observation:
    """New arrays with a leading axis of N. A loss that is not a number is reported as the largest one.

    Args:
        may_buy: Whether the schedule lets the coming step buy.
        remaining: The share of the steps left.
    """
    shape = ledger.counts.shape
    loss = np.fmax(np.fmin(estimate.loss, LOSS_LIMIT), -LOSS_LIMIT)
    available = np.minimum(ledger.affordable, 1).astype(np.float32)
    buying = np.maximum.reduce(available, 1, keepdims=True)
    if not may_buy:
        buying.fill(0)
    share_left = np.empty_like(buying)
    share_left.fill(remaining)
    return {
        "available": available,
        "buying": buying,
        "counts": ledger.counts.astype(np.float32),
        "loss": loss.astype(np.float32).reshape(shape),
        "remaining": share_left,
        "spent": (ledger.paid / ledger.budget).astype(np.float32),
        "support": estimate.support.astype(np.float32).reshape(shape),
    }


def one_of(observations: Observation, episode: int = 0) -> Observation:
    return {name: values[episode] for name, values in observations.items()}


def observation_space(ledger: Ledger) -> spaces.Space:
    """That of one episode."""
    per_source = ledger.sizes.shape
    most_labels = float(np.minimum(ledger.sizes, ledger.budget // ledger.prices).max())
    bounds = {
        "loss": (-LOSS_LIMIT, LOSS_LIMIT, per_source),
        "counts": (0, most_labels, per_source),
        "support": (0, most_labels, per_source),
        "spent": (0, 1, per_source),
        "available": (0, 1, per_source),
        "buying": (0, 1, (1,)),
        "remaining": (0, 1, (1,)),
    }
    return spaces.Dict({name: spaces.Box(*box, dtype=np.float32) for name, box in bounds.items()})
