"""Money. Amounts are whole millionths, so that prices such as 0.1 add up exactly."""

import numpy as np

from adc_gym.errors import InputError

UNIT = 10**6
MAX_AMOUNT = 1e12


def to_units(name: str, amount: object) -> int:
    if (
        isinstance(amount, bool)
        or not isinstance(amount, int | float | np.integer | np.floating)
        or not 1 / UNIT <= float(amount) <= MAX_AMOUNT
    ):
        raise InputError(f"{name} must be a number from 0.000001 to 10^12, not {amount!r}")
    return round(float(amount) * UNIT)


def to_amount(units: int | np.integer) -> float:
    """A whole number where it is one."""
    return int(units) / UNIT if units % UNIT else int(units) // UNIT


def warm_up_amounts(budget: int, prices: np.ndarray, sizes: np.ndarray, purchase_size: int) -> np.ndarray:
    """One purchase from every source, shrunk until the budget covers it."""
    least = int(prices @ np.minimum(sizes, 1))
    if least > budget:
        raise InputError(
            f"a budget of {budget / UNIT:g} is too small: one label from each of the "
            f"{np.count_nonzero(sizes)} sources costs {least / UNIT:g}"
        )
    amount = min(purchase_size, int(sizes.max()))
    while prices.astype(float) @ np.minimum(sizes, amount) > budget:
        amount -= 1
    return np.minimum(sizes, amount)
