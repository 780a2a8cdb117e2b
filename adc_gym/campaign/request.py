"""Handing out the next batch. If its plan was prepared, that imports no torch, which would take most of the time."""

from dataclasses import dataclass, replace

from adc_gym.campaign import recording
from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.plan import Plan
from adc_gym.campaign.status import is_behind
from adc_gym.campaign.store import Store
from adc_gym.data.roles import is_perceptual
from adc_gym.data.tables import Data
from adc_gym.errors import InputError

_MOST_PREPARED_ITEMS = 2000


@dataclass(frozen=True)
class Request:
    batch: int
    items: list[int]
    counts: dict[str, int]
    reasons: dict[str, str]
    notes: list[str]


def request(
    store: Store, count: int, num_rechecks: int, scores: Data | None, device: str | None, *, suggest: bool
) -> Request:
    """Start a batch of `count` new items and `num_rechecks` labelled ones."""
    made = _new_items(store, count, scores, device, suggest) if count else _no_new_items(store, scores)
    if not num_rechecks:
        return made
    rechecks = _doubtful(store, num_rechecks)
    if not rechecks and not count:
        raise InputError("there is no label to re-check: the model has judged none that is not confirmed or out")
    recording.issue_rechecks(store, rechecks, made.batch)
    note = f"{len(rechecks)} labelled items go out again to be re-checked, without their labels"
    return replace(made, items=made.items + rechecks, notes=[*made.notes, note])


def _doubtful(store: Store, count: int) -> list[int]:
    from adc_gym.campaign.recheck import doubtful_items

    out = store.rechecks("pending")
    return [int(item) for item in doubtful_items(store, count + len(out)) if item not in out][:count]


def _no_new_items(store: Store, scores: Data | None) -> Request:
    notes = [] if scores is None else record_scores(store, scores)
    counts = dict.fromkeys(store.source_names(), 0)
    return Request(store.insert_batch([], []), [], counts, dict.fromkeys(counts, "no new items asked for"), notes)


def record_scores(store: Store, scores: Data) -> list[str]:
    """Measure the user's own model, without choosing any item. Returns what to tell the user."""
    from adc_gym.campaign.io.read_scores import read_scores
    from adc_gym.campaign.scoring import refresh

    _, notes = read_scores(store, scores)
    refresh(store)
    return notes


def _new_items(store: Store, count: int, scores: Data | None, device: str | None, suggest: bool) -> Request:
    asked = {"count": count, "suggest": suggest}
    if store.prepared_plan and scores is None and asked == store.fact("last request"):
        plan = Plan.from_json(store.prepared_plan)
    else:
        from adc_gym.campaign.planning import plan_batch

        plan = plan_batch(store, count, scores, device, suggest=suggest)
    store.set_fact("last request", asked)
    batch = plan.issue(store)
    names = store.source_names()
    counts = dict(zip(names, plan.amounts, strict=True))
    return Request(batch, plan.items, counts, dict(zip(names, plan.reasons, strict=True)), plan.notes)


def prepare_request(store: Store, device: str | None) -> None:
    """Plan the batch that the last request would get now, if it is likely to come again and planning is quick."""
    asked = store.fact("last request")
    if not asked or asked["count"] > _MOST_PREPARED_ITEMS or not _plans_quickly(store.setup):
        return
    if store.pending_batches() or is_behind(store) or store.fact("by losses"):
        return
    from adc_gym.campaign.planning import plan_batch

    store.keep_plan(plan_batch(store, asked["count"], None, device, suggest=asked["suggest"]).to_json())


def _plans_quickly(setup: Setup) -> bool:
    """Whether a plan needs no encoder and no training, and nothing that could change outside the campaign's file."""
    is_own_code = any(":" in name for name in (setup.agent, setup.picker))
    return setup.model == "head" and setup.agent != "rambo" and not is_own_code and not is_perceptual(setup.columns)
