"""The stored items and their costs by source and state, from which the ledger is opened."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from adc_gym.campaign.store import Store
from adc_gym.core.ledger import Ledger
from adc_gym.data.tables import listed
from adc_gym.errors import InputError
from adc_gym.money import to_amount, to_units

_STATES = ("labelled", "pending", "skipped", "released")


@dataclass(frozen=True)
class Accounts:
    """Per source. Money is in millionths."""

    names: list[str]
    prices: np.ndarray
    sizes: np.ndarray
    counts: dict[str, np.ndarray]
    costs: dict[str, np.ndarray]
    budget: int

    @classmethod
    def of(cls, store: Store) -> "Accounts":
        sources = store.sources()
        counts = {state: np.zeros(len(sources), np.int64) for state in _STATES}
        costs = {state: np.zeros(len(sources), np.int64) for state in _STATES}
        for total in store.state_totals():
            counts[total.state][total.source] = total.num_items
            costs[total.state][total.source] = total.cost
        return cls(
            names=[source.name for source in sources],
            prices=np.array([source.price for source in sources]),
            sizes=np.array([source.size for source in sources]),
            counts=counts,
            costs=costs,
            budget=store.setup.budget,
        )

    def ledger(self) -> Ledger:
        """Items still out count as bought, and skipped ones are no longer on sale."""
        ledger = Ledger(self.budget, self.prices, self.sizes - self.counts["skipped"])
        for state in ("labelled", "pending"):
            ledger.charge(self.counts[state], self.costs[state])
        return ledger

    @property
    def left(self) -> int:
        return int(self.ledger().left[0])

    @property
    def free(self) -> np.ndarray:
        return self.sizes - self.counts["labelled"] - self.counts["pending"] - self.counts["skipped"]


def check_budget(store: Store) -> None:
    accounts = Accounts.of(store)
    if accounts.left < 0:
        raise InputError(
            f"the labels and the items still out would cost {to_amount(accounts.budget - accounts.left):,}, over the "
            f"budget of {to_amount(accounts.budget):,}; nothing was changed. Raise --budget, or release a batch"
        )


def set_prices(store: Store, prices: Mapping[Any, float]) -> None:
    """For items issued from now on."""
    for name, price in prices.items():
        units = to_units(f"the price of {name!r}", price)
        if not store.set_price(str(name), units):
            raise InputError(f"there is a price for {name!r}, but the sources are {listed(store.source_names())}")
        store.record("changed price", f"{name}: {price}")
