"""When an episode buys and when it trains."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from adc_gym.core.ledger import Ledger
from adc_gym.errors import InputError

USUAL_PURCHASES = 250
_WARM_UPS_PER_BUDGET = 5  # The warm-up takes at most a fifth of the budget.


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """docs/environment.md describes the fields. `thaw_step` is the step after which a backbone trains too."""

    purchase_size: int
    buy_every: int
    steps: int
    updates: int
    thawed_slowdown: int
    thaw_step: int

    def buys(self, steps_done: int) -> bool:
        """Whether the coming step may buy. Once the backbone is thawed, purchases may be further apart."""
        if self.thawed_slowdown > 1 and steps_done >= self.thaw_step:
            return (steps_done - self.thaw_step) % (self.buy_every * self.thawed_slowdown) == 0
        return steps_done % self.buy_every == 0

    def updates_in_step(self, step: int) -> int:
        """The updates are spread evenly over the steps, which count from 1."""
        return step * self.updates // self.steps - (step - 1) * self.updates // self.steps


@dataclass(frozen=True, kw_only=True)
class Pace:
    """How much a task's model trains when the user does not say.

    Attributes:
        stretch: Steps in all, over the steps that buy. The last ones only train, so the last labels are learnt too.
    """

    least_updates: int = 1000
    updates_per_label: float = 1.5
    updates_per_purchase: int = 0
    least_purchase: int = 4
    stretch: float = 10 / 9

    def updates(self, num_labels: int, num_purchases: int = 0) -> int:
        by_labels = round(self.updates_per_label * num_labels)
        return max(self.least_updates, by_labels, self.updates_per_purchase * num_purchases)


def plan_schedule(
    ledger: Ledger,
    pace: Pace,
    *,
    trains_on_one_source: bool,
    thaw_at: float,
    purchase_size: int | None = None,
    buy_every: int | None = None,
    steps: int | None = None,
    updates: int | None = None,
    updates_per_step: int | None = None,
    thawed_slowdown: int = 1,
) -> Schedule:
    """Fill in what is None, so that any agent can spend the budget of `ledger`, which has bought nothing yet."""
    if updates and updates_per_step:
        raise InputError("give either updates or updates_per_step")
    purchase_size = purchase_size or _purchase_size(ledger, pace.least_purchase)
    purchases = _count_purchases(ledger, purchase_size)
    if thawed_slowdown > 1:  # After the thaw a purchase takes more steps, which counts here as more purchases.
        purchases = math.ceil(purchases / (thaw_at + (1 - thaw_at) / thawed_slowdown)) + thawed_slowdown
    wanted_updates = updates or pace.updates(ledger.most_labels(), purchases)

    # A batch from one source pulls the model off the others, so the agent then chooses before every update.
    step_per_update = trains_on_one_source and not updates_per_step
    if buy_every is None:
        least_steps = steps or (wanted_updates if step_per_update else 0)
        buy_every = max(least_steps // purchases, 1)
    if steps is None and trains_on_one_source:
        steps = max(purchases * buy_every, wanted_updates if step_per_update else 0)
    if steps is None:
        steps = math.ceil(purchases * buy_every * pace.stretch)
    if updates is None:
        updates = steps * updates_per_step if updates_per_step else max(wanted_updates, steps)
    return Schedule(
        purchase_size=purchase_size,
        buy_every=buy_every,
        steps=steps,
        updates=updates,
        thawed_slowdown=thawed_slowdown,
        thaw_step=round(thaw_at * steps),
    )


def _purchase_size(ledger: Ledger, least: int) -> int:
    """The usual share of the labels, but small enough to leave most of the budget after the warm-up."""
    num_labels = ledger.most_labels()
    usual = max(num_labels // USUAL_PURCHASES, least)
    labels_each = min(num_labels // len(ledger.sizes), ledger.budget // int(ledger.prices.sum()))
    return max(min(usual, labels_each // _WARM_UPS_PER_BUDGET), 1)


def _count_purchases(ledger: Ledger, purchase_size: int) -> int:
    """The most that it can take to spend the budget after the warm-up."""
    warmed = copy.deepcopy(ledger)
    warmed.charge(ledger.warm_up_amounts(purchase_size))
    unsold = warmed.sizes - warmed.counts[0]
    num_labels = warmed.most_labels()
    # The last purchase from a source that runs dry may be short, so each such source gets one more.
    num_short = int(np.count_nonzero((unsold % purchase_size > 0) & (unsold < num_labels)))
    to_spend_all = math.ceil(num_labels / purchase_size) + num_short
    to_buy_all = int(np.ceil(unsold / purchase_size).sum())
    return max(min(to_spend_all, to_buy_all), 1)
