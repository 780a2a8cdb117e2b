"""Recording answers and batches. An item is charged when it first gets a label, and never again."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from adc_gym.campaign.accounts import check_budget
from adc_gym.campaign.labels import SKIP
from adc_gym.campaign.store import Store
from adc_gym.errors import InputError

OUTCOMES = {
    "labelled": "new labels",
    "corrected": "corrected",
    "skipped": "skipped",
    "known": "already known",
    "outdated": "passed over because they were corrected since (--revert takes them)",
    "blank": "without a label yet",
}


class Answer(NamedTuple):
    """What came back for an item. `label` is a class name, a number, boxes, `SKIP`, or None for nothing yet."""

    item: int
    label: Any
    place: str


def record_answers(store: Store, answers: Sequence[Answer], origin: str, *, revert: bool = False) -> Counter[str]:
    """Record a file's answers, and count them by `OUTCOMES`."""
    outcomes: Counter[str] = Counter()
    # Until there is a batch, any label has to serve as a sample.
    is_sample = store.num_batches == 0
    for answer in _one_each(answers):
        outcome = _outcome(store, answer, revert)
        outcomes[outcome] += 1
        if outcome in ("labelled", "corrected", "skipped"):
            label = None if answer.label is SKIP else json.dumps(answer.label)
            state = "skipped" if label is None else "labelled"
            store.set_answer(answer.item, state, label, random=is_sample)
            store.record(outcome, origin, item=answer.item, label=label)
    check_budget(store)
    return outcomes


def summary(outcomes: Counter[str]) -> str:
    return ", ".join(
        f"{outcomes[name]:,} {text}" for name, text in OUTCOMES.items() if outcomes[name] or name == "labelled"
    )


def set_aside(store: Store, items: Sequence[int]) -> int:
    """Keep those with a label out of training. The label and its charge stay."""
    changed = []
    for item in items:
        if store.set_aside(item):
            changed.append(item)
    store.record_each("set aside", "", changed)
    return len(changed)


def is_recorded(store: Store, answer: Answer) -> bool:
    return _outcome(store, answer, revert=False) in ("blank", "known", "outdated")


def _outcome(store: Store, answer: Answer, revert: bool) -> str:
    if answer.label is None:
        return "blank"
    current = store.state_of(answer.item)
    if answer.label is SKIP:
        return "known" if current.state in ("labelled", "skipped") else "skipped"
    if current.label is None:
        return "labelled"
    label = json.dumps(answer.label)
    if label == current.label:
        return "known"
    # Exports repeat earlier rounds, and must not undo a correction made elsewhere.
    earlier = store.ever_had_label(answer.item, label)
    return "outdated" if earlier and not revert else "corrected"


def _one_each(answers: Sequence[Answer]) -> list[Answer]:
    """A label outweighs a skip, and a skip a blank."""
    kept: dict[int, Answer] = {}
    for answer in answers:
        other = kept.setdefault(answer.item, answer)
        if other.label is None or (other.label is SKIP and answer.label is not None):
            kept[answer.item] = answer
        elif answer.label not in (None, SKIP, other.label):
            raise InputError(f"{other.place} and {answer.place} give one item different labels; keep one")
    return list(kept.values())


def issue_batch(store: Store, items: Sequence[int], random: Sequence[bool]) -> int:
    """Start a batch. Its items keep today's prices."""
    batch = store.insert_batch(items, random)
    store.record_each("issued", f"batch {batch}", items)
    return batch


def outstanding(store: Store, batch: int | None) -> list[int]:
    """The items still out in one batch, or in all."""
    items = store.pending_items(batch)
    if not items:
        where = "" if batch is None else f" in batch {batch}; see adc campaign status"
        raise InputError(f"no items are out{where}")
    return items


def release(store: Store, batch: int | None) -> int:
    items = outstanding(store, batch)
    store.release_items(items)
    store.record_each("released", "", items)
    return len(items)
