"""Splitting a request over the sources, by letting the agent buy against the estimates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adc_gym.agents import Context
from adc_gym.agents._making import make_agent
from adc_gym.budget import UNIT
from adc_gym.campaign.accounts import Accounts
from adc_gym.errors import InputError
from adc_gym.learning.estimators import FORGETTING

_PURCHASES = 250
_WARM_UP = 4


def allocate(
    agent_name: str, accounts: Accounts, estimates: Sequence[Any], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Items per source. One that is out for labelling counts as bought, and as evidence that is on its way."""
    measured = np.array([each["support"] > 0 for each in estimates])
    loss = np.array([each["difficulty"] for each in estimates])
    loss[~measured] = loss.max()  # A new source may well be the hardest.
    counts, support = accounts.counts["labelled"].copy(), np.array([each["support"] for each in estimates], float)
    amounts, left, size = np.zeros_like(counts), accounts.left, max(count // max(_PURCHASES, 10 * len(counts)), 1)

    def arrive(new: np.ndarray) -> None:
        support[:] = support * (counts.sum() / max(counts.sum() + new.sum(), 1)) ** FORGETTING + new
        counts[:] += new

    arrive(accounts.counts["pending"])
    agent = make_agent(agent_name)
    if hasattr(agent, "reset"):
        agent.reset(Context(len(counts), -(-count // size), accounts.prices / UNIT, rng))
    while amounts.sum() < count and (affordable := np.minimum(accounts.free - amounts, left // accounts.prices)).any():
        observation = {
            "available": affordable > 0,
            "buying": [1],
            "counts": counts,
            "loss": loss,
            "remaining": [left / accounts.budget],
            "spent": counts * (accounts.prices / accounts.budget),
            "support": support,
        }
        source = int(np.where(affordable > 0, counts, np.inf).argmin())
        if counts[source] >= _WARM_UP:
            source = agent.act({name: np.array(values, np.float32) for name, values in observation.items()})
        if source not in range(len(counts)) or not affordable[source]:
            raise InputError(f"the agent {agent_name} chose {source!r}, which is not an available source")
        new = np.zeros_like(counts)
        new[source] = min(size, affordable[source], count - amounts.sum())
        amounts, left = amounts + new, left - int(new @ accounts.prices)
        arrive(new)
    return amounts


def reasons(agent_name: str, accounts: Accounts, estimates: Sequence[Any], amounts: np.ndarray) -> list[str]:
    """Why each source got what it did."""
    hardest, free = max(each["difficulty"] for each in estimates), accounts.free
    reads_losses = getattr(make_agent(agent_name), "estimator", None) != "none"
    said = []
    for source, estimate in enumerate(estimates):
        evidence = f"difficulty {estimate['difficulty']:.2f}, from about {estimate['support']:.0f} recent items"
        if not reads_losses:
            parts = [f"the {agent_name} agent reads no estimates"]
        elif not estimate["support"]:
            parts = ["not measured yet"]
        elif estimate["difficulty"] == hardest:
            parts = [f"the hardest source ({evidence})"]
        else:
            parts = [f"{'could yet prove the hardest' if amounts[source] else 'easier than another'} ({evidence})"]
        parts += [f"{pending} still out" for pending in [accounts.counts["pending"][source]] if pending]
        parts += ["doubtful labels are discounted"] * bool(estimate["noise"])
        parts += ["no more items"] * bool(free[source] == amounts[source])
        said.append("; ".join(parts))
    return said
