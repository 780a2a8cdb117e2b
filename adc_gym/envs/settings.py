"""From the keywords that a user gives to the complete settings of an episode."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from adc_gym.core.ledger import Ledger, price_list
from adc_gym.core.schedule import Schedule, plan_schedule
from adc_gym.errors import InputError, require_choice, require_count
from adc_gym.estimates.estimators import ESTIMATORS
from adc_gym.learners.placement import device_for
from adc_gym.learners.training import RULE_KEYWORDS, Training, choose_rule, pace_of, suited_to, without_none
from adc_gym.money import to_units
from adc_gym.picking.candidates import Picker, get_picker
from adc_gym.tasks.task import AnyTask

_OF_SCHEDULE = ("purchase_size", "buy_every", "steps", "updates", "updates_per_step", "thawed_slowdown")
_COUNTS = (*_OF_SCHEDULE, "refresh_every", "subset_size")
_PASSED_ON = ("picker", "estimator", "refresh_every", "subset_size", "reward", "capture")
_KEYWORDS = ("budget", "protocol", "update", *RULE_KEYWORDS, *_OF_SCHEDULE, *_PASSED_ON, "precision", "device")


@dataclass(frozen=True, kw_only=True)
class Settings(Schedule, Training):
    """Everything but the task that decides an episode. docs/environment.md describes each field."""

    budget: float
    picker: str | Picker = "random"
    estimator: str = "empirical"
    refresh_every: int = 1
    subset_size: int | None = None
    reward: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("estimator", self.estimator, ESTIMATORS)
        if self.picker == "rambo":
            raise InputError("rambo picks from a whole pool (adc pool), or chooses sources as an agent (--agent rambo)")
        get_picker(self.picker)

    @property
    def needs_probes(self) -> bool:
        """Picked items are harder than their source, so most estimators count only those that arrive at random."""
        return self.picker != "random" and self.estimator not in ("pool", "none")


class Request(NamedTuple):
    """A task under a protocol, the settings asked for, and the defaults for the others."""

    task: AnyTask
    asked: Mapping[str, Any]
    defaults: Mapping[str, Any]


def open_ledger(task: AnyTask, budget: float) -> Ledger:
    return Ledger(to_units("budget", budget), price_list(task.source_names, task.prices), task.sizes_within(budget))


def configure(task: AnyTask, **keywords: Any) -> tuple[AnyTask, Settings]:
    """Check the keywords and fill in those left out or None: from the protocol, else from the task."""
    task, asked, defaults = read_request(task, keywords)
    rule = choose_rule(task, defaults, asked)
    chosen = {**defaults, **asked}
    budget = chosen.get("budget", task.budget)
    schedule = plan_schedule(
        open_ledger(task, budget),
        pace_of(task),
        trains_on_one_source=rule.mixture == "chosen",
        thaw_at=rule.thaw_at,
        **{name: int(chosen[name]) for name in _OF_SCHEDULE if name in chosen},
    )
    # The papers' methods, and their theory, take items at random.
    follows_a_paper = "protocol" in asked or rule.mixture == "chosen"
    usual_picker = defaults.get("picker", task.objective.default_picker)
    chosen["picker"] = asked.get("picker", "random" if follows_a_paper else usual_picker)
    if chosen.get("estimator") == "pool" and (
        follows_a_paper or task.sources_are_labels or not task.objective.has_beliefs
    ):
        chosen["estimator"] = "fresh"
    settings = Settings(
        **asdict(schedule),
        **{name: chosen[name] for name in _PASSED_ON if name in chosen},
        budget=budget,
        update=rule,
        precision=chosen.get("precision", "auto"),
        device=device_for(task, chosen),
    )
    return task, settings


def read_request(task: AnyTask, keywords: Mapping[str, Any]) -> Request:
    for name in keywords:
        require_choice("setting", name, _KEYWORDS)
    asked = without_none(keywords)
    for name in asked.keys() & _COUNTS:
        require_count(name, asked[name])
        asked[name] = int(asked[name])
    task = suited_to(task, asked)
    if "protocol" not in asked:
        return Request(task, asked, task.defaults)
    require_choice("protocol", asked["protocol"], ["paper"])
    return _paper_protocol(task, asked)


def _paper_protocol(task: Any, asked: Mapping[str, Any]) -> Request:
    if task.paper is None:
        return Request(task, asked, task.defaults)
    paper = {"update": "paper-adam", "updates_per_step": 1, **task.paper}
    task = replace(task, model=paper.pop("model", task.model), defaults=paper.pop("defaults", task.defaults))
    defaults = dict(task.defaults)
    if "learning_rate" in paper:  # Only a default, since OGD has none to set.
        defaults["learning_rate"] = paper.pop("learning_rate")
    if any(
        asked[name] != paper.get(name) for name in asked.keys() & {"budget", "purchase_size", "buy_every", "updates"}
    ):
        paper.pop("steps", None)  # The paper's length would leave another budget unspent.
    if "updates" in asked:
        paper.pop("buy_every", None)
        paper.pop("updates_per_step")
    return Request(task, {**paper, **asked}, defaults)
