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
