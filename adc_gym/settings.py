"""From the keywords that a user gives to the complete settings of an episode."""

import inspect
import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adc_gym.budget import UNIT, to_units, warm_up_amounts
from adc_gym.errors import InputError, require_choice, require_count
from adc_gym.learning.devices import choose_device
from adc_gym.learning.estimators import ESTIMATORS
from adc_gym.learning.fitting import Trainer
from adc_gym.learning.rules import UpdateRule, get_rule
from adc_gym.names import resolve
from adc_gym.pickers._candidates import Picker, get_picker
from adc_gym.tasks.assemble import customise
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.task import Task

AnyTask = Task | GeneratedTask


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything but the task that decides an episode. docs/environment.md describes each field."""

    budget: float
    purchase_size: int
    buy_every: int
    steps: int
    updates: int
    update: UpdateRule
    thawed_slowdown: int = 1
    picker: str | Picker = "random"
    estimator: str = "empirical"
    refresh_every: int = 1
    subset_size: int | None = None
    reward: bool = True
    precision: str = "auto"
    device: torch.device

    def buys(self, steps_done: int) -> bool:
        """Whether the coming step may buy. Once the backbone is thawed, purchases may be further apart."""
        if self.thawed_slowdown > 1 and steps_done >= (thawed := round(self.update.thaw_at * self.steps)):
            return (steps_done - thawed) % (self.buy_every * self.thawed_slowdown) == 0
        return steps_done % self.buy_every == 0

    def updates_in_step(self, step: int) -> int:
        """The updates are spread evenly over the steps, which count from 1."""
        return step * self.updates // self.steps - (step - 1) * self.updates // self.steps


_OF_RULE = ["learning_rate", "batch_size", "augment", "thaw_at"]
_KEYWORDS = [field.name for field in fields(Settings)] + ["updates_per_step", "protocol", *_OF_RULE]
_COUNTS = [
    "purchase_size",
    "buy_every",
    "thawed_slowdown",
    "updates_per_step",
    "steps",
    "updates",
    "refresh_every",
    "subset_size",
]


def load_task(task: str | AnyTask, data_dir: str | Path | None = None, **changes: Any) -> AnyTask:
    """A task by name, with another `model`, `prices` or `image_size` if those are given.

    `device` is for a task whose inputs go through a frozen model.
    """
    loaded = resolve("task", task) if isinstance(task, str) else task
    changes = {name: value for name, value in changes.items() if value is not None}
    if isinstance(task, str) and callable(loaded):
        takes = list(inspect.signature(loaded).parameters)
        loaded = loaded(*[data_dir][: len(takes)], **{name: changes.pop(name) for name in changes.keys() & takes[1:]})
    if not isinstance(loaded, AnyTask):
        raise InputError(f"task must be a name or a Task, not {type(loaded).__name__}")
    if "image_size" in changes:
        raise InputError(f"the task {loaded.name} has no image size to set")
    changes.pop("device", None)
    return customise(loaded, **changes)


def market(task: AnyTask, budget: float) -> tuple[np.ndarray, np.ndarray]:
    """Each source's price in millionths, and how many of its items the budget could buy."""
    names = task.source_names
    if isinstance(task, GeneratedTask):
        return np.full(len(names), UNIT), np.full(len(names), int(budget))
    prices = np.array([to_units(f"the price of {name!r}", task.prices.get(name, 1)) for name in names])
    return prices, task.sizes


def configure(task: AnyTask, **keywords: Any) -> tuple[AnyTask, Settings]:
    """Check the keywords and fill in those left out or None: from the protocol, else from the task."""
    for name in keywords:
        require_choice("setting", name, _KEYWORDS)
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in given.keys() & _COUNTS:
        require_count(name, given[name])
        given[name] = int(given[name])
    if "protocol" in given:
        require_choice("protocol", given.pop("protocol"), ["paper"])
        task, given = _paper_protocol(task, given)
    generated = isinstance(task, GeneratedTask)
    given.setdefault("budget", task.budget)
    to_units("budget", given["budget"])
    defaults = dict(getattr(task, "defaults", {}))
    given["update"] = _rule(given, defaults, "ogd" if generated else "default")
    least_updates, updates_per_label = defaults.pop("least_updates", 1000), defaults.pop("updates_per_label", 1.5)
    given = defaults | given
    given["device"] = choose_device(given.get("device"))
    settings = Settings(**_with_schedule(task, given, least_updates, updates_per_label))
    require_choice("estimator", settings.estimator, ESTIMATORS)
    require_choice("precision", settings.precision, ["auto", "float32"])
    if settings.picker == "rambo":
        raise InputError("rambo picks from a whole pool (adc pool), or chooses sources as an agent (--agent rambo)")
    get_picker(settings.picker)
    if generated and settings.picker != "random":
        raise InputError("the generated task draws its items at random; a picker needs a task on data")
    return task, settings


def make_trainer(task: Task, settings: Settings) -> Trainer:
    return Trainer(task.model, task.objective, settings.update, settings.device, settings.precision == "auto")


def default_rule(task: Task) -> UpdateRule:
    return _rule({}, dict(task.defaults), "default")


def _rule(given: dict[str, Any], defaults: dict[str, Any], usual: str) -> UpdateRule:
    """Takes the rule's keywords out of both. A task's defaults adjust a rule given by name, but not a user's own."""
    chosen = given.get("update", defaults.get("update", usual))
    rule, suited = get_rule(chosen), {name: defaults.pop(name) for name in _OF_RULE if name in defaults}
    if rule.optimiser == "ogd" and "learning_rate" in given:
        raise InputError("OGD's step follows from its `lipschitz`; learning_rate is for the other rules")
    asked = {name: given.pop(name) for name in _OF_RULE if name in given}
    return replace(rule, **(suited if isinstance(chosen, str) else {}) | asked)


def _paper_protocol(task: AnyTask, given: dict[str, Any]) -> tuple[AnyTask, dict[str, Any]]:
    if isinstance(task, GeneratedTask):
        return task, given  # Its defaults are the paper's Algorithm 1 already.
    paper = {"update": "paper-adam", "updates_per_step": 1, **task.paper}
    of_rule = {name: paper.pop(name) for name in ["learning_rate"] if name in paper}  # OGD has none to set.
    task = replace(task, model=paper.pop("model", task.model), defaults={**task.defaults, **of_rule})
    schedule = ["budget", "purchase_size", "buy_every", "updates"]
    if any(name in given and given[name] != paper.get(name) for name in schedule):
        paper.pop("steps", None)  # The paper's length would leave another budget unspent.
    if "updates" in given:
        paper.pop("buy_every", None)
        paper.pop("updates_per_step")
    return task, paper | given


def _with_schedule(
    task: AnyTask, given: dict[str, Any], least_updates: int, updates_per_label: float
) -> dict[str, Any]:
    budget = to_units("budget", given["budget"])
    prices, sizes = market(task, given["budget"])
    most_labels = _most_labels(budget, prices, sizes)
    generated = isinstance(task, GeneratedTask)
    size = given.setdefault(
        "purchase_size", 8 if generated else _purchase_size(most_labels, len(sizes), budget // int(prices.sum()))
    )
    warm_up = warm_up_amounts(budget, prices, sizes, size)
    rest = sizes - warm_up
    labels = _most_labels(budget - int(prices @ warm_up), prices, rest)
    # The last purchase from a source that runs dry may be short, so each such source gets one more.
    short = int(np.count_nonzero((rest % size > 0) & (rest < labels)))
    purchases = max(min(math.ceil(labels / size) + short, int(np.ceil(rest / size).sum())), 1)

    # After the thaw a purchase takes more steps, which counts here as more purchases.
    frozen = given["update"].thaw_at
    if (slowdown := given.get("thawed_slowdown", 1)) > 1:
        purchases = math.ceil(purchases / (frozen + (1 - frozen) / slowdown)) + slowdown

    per_step = given.pop("updates_per_step", None)
    if per_step and "updates" in given:
        raise InputError("give either updates or updates_per_step")
    updates = given.get(
        "updates", purchases if generated else max(least_updates, round(updates_per_label * most_labels))
    )
    one_source = given["update"].mixture == "chosen"
    if "steps" in given:
        given.setdefault("buy_every", max(given["steps"] // purchases, 1))
    elif one_source and not per_step:
        # A batch from one source pulls the model off the others, so the agent chooses before every update.
        given.setdefault("buy_every", max(updates // purchases, 1))
    given.setdefault("buy_every", 1)
    if one_source:
        given.setdefault("steps", max(purchases * given["buy_every"], 0 if per_step else updates))
    else:  # The last tenth of the steps only trains, so that the last labels are learnt too.
        given.setdefault("steps", math.ceil(purchases * given["buy_every"] * (1 if generated else 10 / 9)))
    given.setdefault("updates", given["steps"] * per_step if per_step else max(updates, given["steps"]))
    return given


def _most_labels(budget: int, prices: np.ndarray, sizes: np.ndarray) -> int:
    """The number of labels that the budget buys from the cheapest sources first."""
    total = 0
    for price, size in sorted(zip(prices.tolist(), sizes.tolist(), strict=True)):
        amount = min(size, budget // price)
        total, budget = total + amount, budget - amount * price
    return total


def _purchase_size(num_labels: int, num_sources: int, labels_each: int) -> int:
    """About 250 purchases of 4 or more, but small enough to leave most of the budget after the warm-up."""
    return max(min(max(num_labels // 250, 4), num_labels // (5 * num_sources), labels_each // 5), 1)
