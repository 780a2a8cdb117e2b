"""A campaign's settings, and how they may change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from adc_gym.campaign.labels import distinct_classes
from adc_gym.data.roles import MAX_CLASSES
from adc_gym.data.tables import listed
from adc_gym.errors import InputError, require_count
from adc_gym.money import to_units
from adc_gym.names import resolve

UNDECIDED = "auto"
SETTINGS = ("budget", "classes", "agent", "picker", "model", "metric", "target", "updates")  # Those that may change.
_LEAST_CLASSES = {"classification": 2, "multi-label": 2, "detection": 1, "regression": 0}


@dataclass(frozen=True)
class Setup:
    """What a campaign was started with.

    Attributes:
        budget: In millionths.
        model: As for `--model`; `none` if the user trains their own. None is the network that suits the inputs.
        metric: As for `--metric`; `auto` until there are enough labels to choose one. None is the plainest.
        target: The score that every source should reach.
        reading: The options that its tables were read with, which later ones inherit.
        columns: The kind of each input column.
        label_offset: Taken from each regression label for the model, as in a `Task`.
        encoder: As in a model's card.
    """

    kind: str
    classes: list[str]
    budget: int
    agent: str = "default"
    picker: str = "random"
    model: str | None = None
    metric: str | None = None
    target: float | None = None
    updates: int | None = None
    seed: int = 0
    reading: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    label_offset: float = 0.0
    encoder: dict[str, Any] = field(default_factory=dict)

    @property
    def numeric_columns(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind == "numeric"]

    @property
    def image_column(self) -> str | None:
        return next((name for name, kind in self.columns.items() if kind == "image"), None)


def with_changes(
    setup: Setup,
    *,
    budget: float | None = None,
    classes: Sequence[Any] | None = None,
    agent: str | None = None,
    picker: str | None = None,
    model: str | None = None,
    metric: str | None = None,
    target: float | None = None,
    updates: int | None = None,
) -> Setup:
    """Classes are only ever added, so that no label loses its meaning."""
    choices = {"agent": agent, "picker": picker, "model": model, "metric": metric}
    named: dict[str, Any] = {kind: name for kind, name in choices.items() if name is not None}
    for kind, name in named.items():
        if not isinstance(name, str):
            raise InputError(f"a campaign outlives this process, so give its {kind} by name or as 'module:attribute'")
        if kind in ("agent", "picker"):
            resolve(kind, name)
    if (agent or setup.agent) == "rambo" and (model or setup.model) == "none":
        raise InputError("the rambo agent trains models of its own, so it cannot work with --model none")
    if isinstance(classes, str):
        raise InputError(f"classes must be a list of names, not {classes!r}")
    if updates is not None:
        require_count("updates", updates)
    names = setup.classes
    if classes is not None:
        given = list(dict.fromkeys(str(name).strip() for name in classes))
        names = distinct_classes(given, setup.classes) if setup.classes else given
    if target is not None:
        if isinstance(target, bool) or not isinstance(target, Real) or not 0 < target < math.inf:
            raise InputError(f"the target must be a score above 0, not {target!r}")
        named["target"] = float(target)
    money = setup.budget if budget is None else to_units("budget", budget)
    return replace(setup, classes=names, budget=money, updates=updates or setup.updates, **named)


def check(setup: Setup) -> None:
    """Raise unless the classes and the target suit the kind of task."""
    if setup.kind != "regression" and setup.target is not None and setup.target > 1:
        raise InputError(f"scores lie between 0 and 1, so the target cannot be {setup.target:g}; write 90% as 0.9")
    least = _LEAST_CLASSES[setup.kind]
    if not least and setup.classes:
        raise InputError("regression has no classes")
    if not least <= len(setup.classes) <= MAX_CLASSES or {"", "?"} & set(setup.classes):
        raise InputError(
            f"{setup.kind} needs {least} to {MAX_CLASSES:,} named classes, not [{listed(setup.classes, 5)}]; "
            "give --classes, or --kind regression"
        )
