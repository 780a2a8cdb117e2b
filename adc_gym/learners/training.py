"""How a task's model trains: from the keywords that a user gives to a rule, a number of updates and a device."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import torch

from adc_gym.core.pool_view import PoolView
from adc_gym.core.schedule import Pace
from adc_gym.data.image_encoders import PatchEncoder
from adc_gym.data.split import Split
from adc_gym.errors import InputError, require_choice, require_count
from adc_gym.learners.base import Recipe
from adc_gym.learners.placement import device_for
from adc_gym.learners.rules import REFIT, UpdateRule, get_rule
from adc_gym.tasks.task import AnyTask, Task

RULE_KEYWORDS = ("learning_rate", "batch_size", "augment", "thaw_at")
SAMPLING_PICKERS = ("bald", "dbal")  # They need a network's dropout.


@dataclass(frozen=True, kw_only=True)
class Training:
    """docs/environment.md describes the fields."""

    update: UpdateRule
    updates: int
    precision: str
    device: torch.device
    capture: bool = False

    def __post_init__(self) -> None:
        require_count("updates", self.updates)
        require_choice("precision", self.precision, ["auto", "float32"])
        if not isinstance(self.capture, bool):
            raise InputError(f"capture must be True or False, not {self.capture!r}")

    def recipe(self, task: Task, unlabelled: Split) -> Recipe:
        """`unlabelled` holds the items that the learner may look at."""
        pool = PoolView(unlabelled, sources_are_labels=task.sources_are_labels)
        return Recipe(
            task.model, task.objective, self.update, self.device, self.precision == "auto", pool, self.capture
        )


def plan_training(task: Task, num_labels: int, asked: Mapping[str, Any]) -> Training:
    """For training from scratch on `num_labels`. What `asked` leaves out or sets to None follows from the task."""
    asked = without_none(asked)
    return Training(
        update=choose_rule(task, task.defaults, asked),
        updates=asked.get("updates", task.defaults.get("updates", pace_of(task).updates(num_labels))),
        precision=asked.get("precision", "auto"),
        device=device_for(task, asked),
        capture=asked.get("capture", False),
    )


def suited_to(task: AnyTask, asked: Mapping[str, Any]) -> AnyTask:
    """The task with a network in place of the head, if the settings are about a network's training.

    Likewise with a detector that reads pixels in place of the default one.
    """
    if isinstance(task, Task) and isinstance(task.encoder, PatchEncoder):
        if _needs_pixels(asked) and task.stand_in is None:
            raise InputError("this detector trains on cached features, so for thaw_at or augment use --model light")
        return task.with_stand_in() if _needs_pixels(asked) or asked.get("protocol") else task
    about_training = [name for name in ("protocol", "update", *RULE_KEYWORDS) if asked.get(name) is not None]
    if about_training or asked.get("picker") in SAMPLING_PICKERS:
        task = task.with_network()
    if about_training and takes_no_rule(task):
        raise InputError(f"{about_training[0]} is for networks, and the model is {task.model}; pass --model mlp or cnn")
    return task


def _needs_pixels(asked: Mapping[str, Any]) -> bool:
    rule = asked.get("update")
    chosen = (asdict(rule) if isinstance(rule, UpdateRule) else {}) | without_none(asked)
    return chosen.get("thaw_at", 1) != 1 or chosen.get("augment", "none") != "none"


def takes_no_rule(task: AnyTask) -> bool:
    return getattr(task.model, "takes_no_rule", False)


def choose_rule(task: AnyTask, defaults: Mapping[str, Any], asked: Mapping[str, Any]) -> UpdateRule:
    """A task's defaults adjust a rule given by name, but not a user's own."""
    if takes_no_rule(task):
        return REFIT
    chosen = asked.get("update", defaults.get("update", "default"))
    rule = get_rule(chosen)
    if rule.optimiser == "ogd" and "learning_rate" in asked:
        raise InputError("OGD's step follows from its `lipschitz`; learning_rate is for the other rules")
    if "learning_rate" in asked:
        rule = replace(rule, warm_start=False)
    changes = {**defaults, **asked} if isinstance(chosen, str) else asked
    return replace(rule, **{name: changes[name] for name in RULE_KEYWORDS if name in changes})


def pace_of(task: AnyTask) -> Pace:
    return Pace(**{each.name: task.defaults[each.name] for each in fields(Pace) if each.name in task.defaults})


def without_none(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}
