"""Splitting a request over the sources, by letting the agent buy against the estimates."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adc_gym.agents import Agent, Context
from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_agent import StoredAgent
from adc_gym.campaign.view import CampaignView
from adc_gym.core.ledger import Ledger
from adc_gym.core.observation import Estimate, observe, one_of
from adc_gym.core.schedule import USUAL_PURCHASES
from adc_gym.errors import InputError
from adc_gym.estimates.fresh import fading
from adc_gym.money import UNIT

_LEAST_PURCHASES_PER_SOURCE = 10
_WARM_UP = 4  # Items that every source gets before the agent is asked.
_LEAST_SHARE = 1 / 3  # Of an equal split of what is out, for an agent that asks for the `pool` estimate.


class Allocation(NamedTuple):
    """For each source its number of items, and why it got that many. `agent` is the agent's state afterwards."""

    amounts: np.ndarray
    reasons: list[str]
    notes: list[str]
    agent: dict[str, Any] | None


def allocate(store: Store, all_estimates: Mapping[str, Any], count: int, device: str | None) -> Allocation:
    """An item that is out for labelling counts as bought, and as evidence that is on its way."""
    setup = store.setup
    estimates = all_estimates["sources"]
    estimator = all_estimates.get("estimator", "fresh")
    accounts = Accounts.of(store)
    ledger = accounts.ledger()
    before = ledger.counts[0].copy()
    purchase_size = max(count // max(USUAL_PURCHASES, _LEAST_PURCHASES_PER_SOURCE * len(before)), 1)
    view = None if setup.model == "none" else CampaignView(store, ledger, purchase_size, device)
    num_steps = -(-(int(before.sum()) + ledger.most_labels()) // purchase_size)
    rng = np.random.default_rng([setup.seed, store.num_batches, 1])  # An agent that has drawn goes on with its own.
    stored = StoredAgent(store, Context(len(before), num_steps, ledger.prices / UNIT, rng, view, estimator))

    estimate = _known(estimates)
    num_labels = int(accounts.counts["labelled"].sum())
    for amounts in store.pending_amounts(len(before)):
        estimate = _awaiting(estimate, num_labels, amounts)
        num_labels += int(amounts.sum())
    last = num_labels + count
    least_share = _LEAST_SHARE if estimator == "pool" else 0
    while num_labels < last and (ledger.affordable > 0).any():
        source = _owed(ledger, ledger.paid[0] - accounts.costs["labelled"], least_share)
        if source is None:
            source = _choose(stored.agent, ledger, estimate, setup.agent)
        amounts = np.zeros_like(before)
        amounts[source] = ledger.buy(np.array([source]), min(purchase_size, last - num_labels))[0]
        estimate = _awaiting(estimate, num_labels, amounts)
        num_labels += int(amounts.sum())

    agent_state = stored.to_json()
    amounts = ledger.counts[0] - before
    notes = [f"The agent starts anew at each batch, since {stored.problem}"] if stored.problem else []
    return Allocation(amounts, _reasons(stored.agent, setup.agent, accounts, estimates, amounts), notes, agent_state)


def _known(estimates: Sequence[Any]) -> Estimate:
    loss = np.array([each["difficulty"] for each in estimates])
    support = np.array([each["support"] for each in estimates], float)
    loss[support == 0] = loss.max()  # A new source may well be the hardest.
    return Estimate(loss, support)


def _awaiting(estimate: Estimate, num_labels: int, amounts: np.ndarray) -> Estimate:
    """With the support that it will have once these items are back."""
    return Estimate(estimate.loss, estimate.support * fading(num_labels, num_labels + amounts.sum()) + amounts)


def _owed(ledger: Ledger, costs_out: np.ndarray, least_share: float) -> int | None:
    """A source that lacks its first few items, or at least half an item of its share of those that are out."""
    available = ledger.affordable[0] > 0
    thinnest = int(np.where(available, ledger.counts[0], np.inf).argmin())
    if ledger.counts[0, thinnest] < _WARM_UP:
        return thinnest
    items_owed = np.where(available, (least_share * costs_out.mean() - costs_out) / ledger.prices, 0)
    return int(items_owed.argmax()) if items_owed.max() >= 0.5 else None


def _choose(agent: Agent, ledger: Ledger, estimate: Estimate, agent_name: str) -> int:
    available = ledger.affordable[0] > 0
    # A campaign has no last step but the one that spends its budget.
    source = agent.act(one_of(observe(ledger, estimate, may_buy=True, remaining=ledger.left[0] / ledger.budget)))
    if source not in range(len(available)) or not available[source]:
        raise InputError(f"the agent {agent_name} chose {source!r}, which is not an available source")
    return int(source)


def _reasons(
    agent: Agent, agent_name: str, accounts: Accounts, estimates: Sequence[Any], amounts: np.ndarray
) -> list[str]:
    """What the agent was told about each source, and what it made of that."""
    difficulties = [each["difficulty"] for each in estimates if each["support"]]
    before = accounts.costs["labelled"] + accounts.costs["pending"]
    after = before + amounts * accounts.prices
    reasons = []
    for source, estimate in enumerate(estimates):
        if getattr(agent, "estimator", None) == "none":
            parts = [f"the {agent_name} agent reads no estimates"]
        elif not estimate["support"]:
            parts = ["not measured yet"]
        else:
            evidence = f"difficulty {estimate['difficulty']:.2f}, from about {estimate['support']:.0f} items"
            parts = [f"{_standing(estimate['difficulty'], difficulties)} ({evidence})"]
        if before.any():
            shares = before[source] / before.sum(), after[source] / after.sum()
            parts.append(f"its share of the spending goes from {shares[0]:.0%} to {shares[1]:.0%}")
        if accounts.counts["pending"][source]:
            parts.append(f"{accounts.counts['pending'][source]} still out")
        if estimate["noise"]:
            parts.append("doubtful labels are discounted")
        if accounts.free[source] == amounts[source]:
            parts.append("no more items")
        reasons.append("; ".join(parts))
    return reasons


def _standing(difficulty: float, difficulties: Sequence[float]) -> str:
    if difficulty == max(difficulties):
        return "the hardest source"
    return "harder than average" if difficulty > np.mean(difficulties) else "easier than average"
