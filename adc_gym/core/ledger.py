"""What was paid for what, and what is left."""

from collections.abc import Mapping, Sequence

import numpy as np

from adc_gym.errors import InputError
from adc_gym.money import UNIT, to_units


def price_list(source_names: Sequence[str], prices: Mapping[str, float]) -> np.ndarray:
    """Each source's price in millionths. Sources that `prices` leaves out cost 1."""
    return np.array([to_units(f"the price of {name!r}", prices.get(name, 1)) for name in source_names])


class Ledger:
    """The accounts of N labelling efforts with the same budget and sources. Money is in millionths.

    Attributes:
        prices: What a label from each source costs now, shape (K,).
        sizes: The items that each source has in all, bought or not, shape (K,). Only `buy` also takes (N, K).
        counts: Labels bought, shape (N, K).
        paid: What they cost when they were bought, shape (N, K).
        left: The rest of the budget, shape (N,).
        affordable: How many more labels each source could sell for that, shape (N, K).
    """

    def __init__(self, budget: int, prices: np.ndarray, sizes: np.ndarray, num_efforts: int = 1) -> None:
        self.budget = budget
        self.prices = prices
        self.sizes = sizes
        self.counts = np.zeros((num_efforts, len(prices)), np.int64)
        self.paid = np.zeros_like(self.counts)
        self._settle()

    def charge(self, amounts: np.ndarray, costs: np.ndarray | None = None) -> None:
        """Enter `amounts` of labels per source, at today's prices unless their `costs` are given."""
        self.counts += amounts
        self.paid += amounts * self.prices if costs is None else costs
        self._settle()

    def buy(self, sources: np.ndarray, most: int) -> np.ndarray:
        """Buy up to `most` labels from one source in each effort, and return how many that was.

        Source k of effort n has the number n * K + k.
        """
        amounts = np.minimum(self.affordable.take(sources), most)
        self.counts.ravel()[sources] += amounts
        self.paid.ravel()[sources] += amounts * self.prices.take(sources, mode="wrap")
        self._settle()
        return amounts

    def buy_items(self, sources: np.ndarray, allowance: int) -> np.ndarray:
        """Buy items of these sources in order, passing over those that the rest of `allowance` cannot pay for.

        Returns:
            Whether each was bought.
        """
        bought = np.zeros(len(sources), bool)
        for item, price in enumerate(self.prices[sources].tolist()):
            if price <= allowance:
                bought[item] = True
                allowance -= price
        self.charge(np.bincount(sources[bought], minlength=len(self.sizes)))
        return bought

    @property
    def total_spent(self) -> np.ndarray:
        """In the budget's own units, shape (N,)."""
        return (self.budget - self.left) / UNIT

    def most_labels(self) -> int:
        """How many more labels the first effort can buy, taking the cheapest sources first."""
        total = 0
        left = int(self.left[0])
        unsold = self.sizes - self.counts[0]
        for price, size in sorted(zip(self.prices.tolist(), unsold.tolist(), strict=True)):
            amount = min(size, left // price)
            total += amount
            left -= amount * price
        return total

    def warm_up_amounts(self, purchase_size: int) -> np.ndarray:
        """One purchase from every source, shrunk until the budget covers it."""
        least = int(self.prices @ np.minimum(self.sizes, 1))
        if least > self.budget:
            raise InputError(
                f"a budget of {self.budget / UNIT:g} is too small: one label from each of the "
                f"{np.count_nonzero(self.sizes)} sources costs {least / UNIT:g}"
            )
        amount = min(purchase_size, int(self.sizes.max()))
        while self.prices.astype(float) @ np.minimum(self.sizes, amount) > self.budget:
            amount -= 1
        return np.minimum(self.sizes, amount)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"counts": self.counts, "paid": self.paid}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        self.counts = state["counts"]
        self.paid = state["paid"]
        self._settle()

    def _settle(self) -> None:
        self.left = self.budget - np.add.reduce(self.paid, 1)
        self.affordable = np.minimum(self.sizes - self.counts, self.left[:, None] // self.prices)
