"""Recording answers and batches. An item is charged when it first gets a label, and never again."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from adc_gym.campaign.accounts import check_budget
from adc_gym.campaign.answers import combined_label
from adc_gym.campaign.labels import SKIP
from adc_gym.campaign.store import Store
from adc_gym.campaign.store.rows import AnswerRow, StateRow
from adc_gym.errors import InputError

OUTCOMES = {
    "labelled": "new labels",
    "corrected": "corrected",
    "confirmed": "confirmed",
    "skipped": "skipped",
    "known": "already known",
    "outvoted": "outvoted by other answers or a correction (--revert takes them)",
    "outdated": "passed over because they were corrected since (--revert takes them)",
    "blank": "without a label yet",
}


class Answer(NamedTuple):
    """What came back for an item.

    Attributes:
        label: A class name, a number, boxes, `SKIP`, or None for nothing yet.
        labeller: Who gave it, if the file says.
        time: When, as text that sorts. None if the file does not put its answers in order.
        is_ground_truth: Whether a reviewer has marked it as the right one.
    """

    item: int
    label: Any
    place: str
    labeller: str = ""
    time: str | None = None
    is_ground_truth: bool = False


class _Change(NamedTuple):
    """What a file's answers do to one item.

    Attributes:
        label: The item's label afterwards.
        new: The answers to keep.
        named: Answers from format 1 whose labeller the file names, each as its label and that name.
        is_rechecked: Whether they answer its re-check.
    """

    item: int
    outcome: str
    label: str | None = None
    new: Sequence[AnswerRow] = ()
    named: Sequence[tuple[str, str]] = ()
    is_rechecked: bool = False


def record_answers(store: Store, answers: Sequence[Answer], origin: str, *, revert: bool = False) -> Counter[str]:
    """Record a file's answers, and count its items by `OUTCOMES`."""
    # Until there is a batch, any label has to serve as a sample.
    is_sample = store.num_batches == 0
    changes = _changes(store, answers, revert)
    for change in changes:
        for label, labeller in change.named:
            store.name_labeller(change.item, label, labeller)
        for answer in change.new:
            store.insert_answer(answer)
        if change.outcome in ("labelled", "corrected", "skipped"):
            _set_label(store, change, is_sample)
            store.record(change.outcome, origin, item=change.item, label=change.label)
        elif change.new:
            store.record(change.outcome, origin, item=change.item, label=change.new[-1].label)
    store.close_rechecks([change.item for change in changes if change.is_rechecked], "answered")
    check_budget(store)
    return Counter(change.outcome for change in changes)


def are_recorded(store: Store, answers: Sequence[Answer]) -> bool:
    """Whether recording them would add nothing."""
    changes = _changes(store, answers, revert=False)
    return all(change.outcome in ("blank", "known", "outdated") for change in changes)


def _set_label(store: Store, change: _Change, is_sample: bool) -> None:
    if store.state_of(change.item).state == "test":
        store.set_test_label(change.item, change.label)
    else:
        state = "skipped" if change.label is None else "labelled"
        store.set_answer(change.item, state, change.label, random=is_sample)


def _changes(store: Store, answers: Sequence[Answer], revert: bool) -> list[_Change]:
    by_item = defaultdict(list)
    for answer in sorted(answers, key=lambda answer: (answer.is_ground_truth, answer.time or "")):
        by_item[answer.item].append(answer)
    states = [store.state_of(item) for item in by_item]
    pending = store.rechecks("pending")
    rechecked = pending | store.rechecks("answered")
    # A file that has labelled items from before a re-check's batch is an old one, or a running export.
    batches = [store.latest_batch(state.item) for state in states if state.label and pending]
    first_batch = min(batches, default=0)
    kind = store.setup.kind
    changes = []
    for state in states:
        own = by_item[state.item]
        if state.item not in rechecked:
            _refuse_contradictions(own)
        recheck = pending.get(state.item)
        is_fresh = recheck is not None and recheck <= first_batch
        changes.append(_change(kind, state, store.answers_to(state.item), own, recheck, is_fresh, revert))
    return changes


def _refuse_contradictions(answers: Sequence[Answer]) -> None:
    """Two labels from one labeller, where the file does not say which is the later."""
    first: dict[str, Answer] = {}
    for answer in answers:
        if answer.label not in (None, SKIP) and answer.time is None:
            other = first.setdefault(answer.labeller, answer)
            if other.label != answer.label:
                raise InputError(
                    f"{other.place} and {answer.place} give one item different labels; "
                    "keep one, or say who gave each in a column named labeller"
                )


def _change(
    kind: str,
    state: StateRow,
    kept: list[AnswerRow],
    answers: Sequence[Answer],
    recheck: int | None,
    is_fresh: bool,
    revert: bool,
) -> _Change:
    """A label outweighs a skip, and a skip a blank.

    Args:
        kept: The item's answers so far.
        recheck: The batch in which it is out again, if it is.
        is_fresh: Whether the file cannot be older than that batch.
    """
    item = state.item
    given = [
        AnswerRow(item, answer.labeller, json.dumps(answer.label), answer.is_ground_truth, recheck)
        for answer in answers
        if answer.label not in (None, SKIP)
    ]
    if not given:
        if all(answer.label is None for answer in answers):
            return _Change(item, "blank")
        is_settled = state.state in ("labelled", "skipped", "test")
        return _Change(item, "known" if is_settled else "skipped", is_rechecked=is_fresh)

    says = combined_label(kind, given)
    if state.state == "test":
        return _Change(item, "known" if says == state.label else "corrected", says)
    new, named = (given, []) if is_fresh else _unseen(given, kept)
    if state.label is not None:
        new = [answer if answer.labeller else answer._replace(correction=True) for answer in new]
    label = combined_label(kind, kept + new) if new else state.label
    if revert and label != says:
        new = [*new, AnswerRow(item, "", says, True, recheck)]
        label = says

    if label != state.label:
        outcome = "labelled" if state.label is None else "corrected"
    elif new:
        outcome = "confirmed" if new[-1].label == label else "outvoted"
    else:
        outcome = "known" if label in [answer.label for answer in given] else "outdated"
    return _Change(item, outcome, label, new, named, is_rechecked=bool(new))


def _unseen(given: list[AnswerRow], kept: list[AnswerRow]) -> tuple[list[AnswerRow], list[tuple[str, str]]]:
    """Exports repeat earlier rounds, which must neither count twice nor undo a correction made elsewhere.

    Returns the answers that are new, and the label and labeller of those that format 1 kept without a name.
    """
    new: list[AnswerRow] = []
    named = []
    unmatched = list(kept)
    for answer in given:
        equal = [old for old in unmatched if _covers(old, answer)]
        own = [old for old in equal if old.labeller == answer.labeller]
        unknown = [old for old in equal if old.labeller is None or not answer.labeller]
        is_repeat = any(_covers(old, answer) and old.labeller == answer.labeller for old in kept + new)
        if own or unknown:
            match = (own or unknown)[0]
            unmatched.remove(match)
            if match.labeller is None and answer.labeller:
                named.append((answer.label, answer.labeller))
        elif answer.recheck or not is_repeat:
            new.append(answer)
    return new, named


def _covers(old: AnswerRow, answer: AnswerRow) -> bool:
    """An answer that has become ground truth since says something new."""
    return old.label == answer.label and old.correction >= answer.correction


def unasked_note(store: Store, answers: Sequence[Answer]) -> list[str]:
    """Such labels are taken, but they may be a sign of the wrong file."""
    items = {answer.item for answer in answers if answer.label is not None}
    count = sum(store.state_of(item).state == "unlabelled" for item in items)
    return [f"{count:,} of these items were never handed out"] if count and store.num_batches else []


def summary(outcomes: Counter[str]) -> str:
    return ", ".join(
        f"{outcomes[name]:,} {text}" for name, text in OUTCOMES.items() if outcomes[name] or name == "labelled"
    )


def set_aside(store: Store, items: Sequence[int]) -> int:
    """Keep those with a label out of training and testing. The label and its charge stay."""
    changed = []
    for item in items:
        state = store.state_of(item)
        if state.state == "test" and state.label:
            store.set_test_label(item, None)
            changed.append(item)
        elif store.set_aside(item):
            changed.append(item)
    store.close_rechecks(items, "released")
    store.record_each("set aside", "", changed)
    return len(changed)


def issue_batch(store: Store, items: Sequence[int], random: Sequence[bool]) -> int:
    """Start a batch. Its items keep today's prices."""
    batch = store.insert_batch(items, random)
    store.record_each("issued", f"batch {batch}", items)
    return batch


def issue_rechecks(store: Store, items: Sequence[int], batch: int) -> None:
    """They keep their labels meanwhile."""
    store.insert_rechecks(items, batch)
    store.record_each("issued again", f"batch {batch}", items)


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
