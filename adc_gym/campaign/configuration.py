"""Checking and changing a campaign's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from adc_gym.budget import to_units
from adc_gym.campaign import recording
from adc_gym.campaign.labels import distinct_classes
from adc_gym.campaign.store import Setup, Store
from adc_gym.data.roles import MAX_CLASSES
from adc_gym.data.tables import listed
from adc_gym.errors import InputError, require_count
from adc_gym.names import resolve


def changed(
    setup: Setup,
    *,
    budget: float | None = None,
    classes: Sequence[Any] | None = None,
    agent: str | None = None,
    picker: str | None = None,
    model: str | None = None,
    updates: int | None = None,
) -> Setup:
    """Classes are only ever added, so that no label loses its meaning."""
    named = {
        name: value for name, value in {"agent": agent, "picker": picker, "model": model}.items() if value is not None
    }
    for kind, name in named.items():
        if not isinstance(name, str):
            raise InputError(f"a campaign outlives this process, so give its {kind} by name or as 'module:attribute'")
        if kind != "model":
            resolve(kind, name)
    if agent == "rambo":
        raise InputError("the rambo agent retrains between purchases, which a batch for labellers does not allow")
    if isinstance(classes, str):
        raise InputError(f"classes must be a list of names, not {classes!r}")
    if updates is not None:
        require_count("updates", updates)
    given = list(dict.fromkeys(str(name).strip() for name in ([] if classes is None else classes)))
    names = distinct_classes(given, setup.classes) if setup.classes else given
    money = setup.budget if budget is None else to_units("budget", budget)
    return replace(setup, classes=names, budget=money, updates=updates or setup.updates, **named)  # type: ignore[arg-type]


def check_classes(setup: Setup) -> None:
    least = {"classification": 2, "detection": 1, "regression": 0}[setup.kind]
    if not least and setup.classes:
        raise InputError("regression has no classes")
    if not least <= len(setup.classes) <= MAX_CLASSES or {"", "?"} & set(setup.classes):
        raise InputError(
            f"{setup.kind} needs {least} to {MAX_CLASSES:,} named classes, not [{listed(setup.classes, 5)}]; "
            "give --classes, or --kind regression"
        )


def check_learning(store: Store) -> None:
    """Try the model and the picker on two items now, and not when the first labels have been paid for."""
    setup = store.setup
    if setup.picker == "random" and (setup.model == "none" or (setup.model is None and setup.kind != "detection")):
        return
    from adc_gym.campaign.training import rehearse

    rehearse(store)


def set_prices(store: Store, prices: Mapping[Any, float]) -> None:
    """For items issued from now on."""
    for name, price in prices.items():
        units = to_units(f"the price of {name!r}", price)
        if not store.execute("UPDATE sources SET price = ? WHERE name = ?", (units, str(name))).rowcount:
            raise InputError(
                f"there is a price for {name!r}, but the sources are {listed(recording.Accounts.of(store).names)}"
            )
        store.record("changed price", f"{name}: {price}")
