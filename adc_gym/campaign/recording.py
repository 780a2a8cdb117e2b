"""Who has which item and what it cost. An item is charged when it first gets a label, and never again."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adc_gym.budget import to_amount
from adc_gym.campaign.store import Store
from adc_gym.errors import InputError

SKIP = object()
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


@dataclass(frozen=True)
class Accounts:
    """Per source. Money is in millionths."""

    names: list[str]
    prices: np.ndarray
    sizes: np.ndarray
    counts: dict[str, np.ndarray]
    costs: dict[str, np.ndarray]
    budget: int

    @classmethod
    def of(cls, store: Store) -> "Accounts":
        names, prices, sizes = zip(*store.rows("SELECT name, price, size FROM sources ORDER BY number"), strict=True)
        counts, costs = (
            {state: np.zeros(len(names), np.int64) for state in ("labelled", "pending", "skipped", "released")}
            for _ in "ab"
        )
        for state, source, *sums in store.rows("SELECT state, source, count(*), sum(price) FROM states GROUP BY 1, 2"):
            counts[state][source], costs[state][source] = sums
        return cls(list(names), np.array(prices), np.array(sizes), counts, costs, store.setup.budget)

    @property
    def left(self) -> int:
        return self.budget - int(self.costs["labelled"].sum() + self.costs["pending"].sum())

    @property
    def free(self) -> np.ndarray:
        return self.sizes - self.counts["labelled"] - self.counts["pending"] - self.counts["skipped"]


def check_budget(store: Store) -> None:
    if (accounts := Accounts.of(store)).left < 0:
        raise InputError(
            f"the labels and the items still out would cost {to_amount(accounts.budget - accounts.left):,}, over the "
            f"budget of {to_amount(accounts.budget):,}; nothing was changed. Raise --budget, or release a batch"
        )


def accept(store: Store, answers: Sequence[Answer], origin: str, *, revert: bool = False) -> Counter[str]:
    """Record a file's answers, and count them by `OUTCOMES`."""
    outcomes: Counter[str] = Counter()
    # Until there is a batch, any label has to serve as a sample.
    first = not store.value("SELECT count(*) FROM batches")
    for answer in _one_each(answers):
        outcome = _outcome(store, answer, revert)
        outcomes[outcome] += 1
        if outcome in ("labelled", "corrected", "skipped"):
            label = None if answer.label is SKIP else json.dumps(answer.label)
            state = "skipped" if label is None else "labelled"
            store.execute(
                "INSERT INTO states SELECT items.number, source, :state, price, NULL, :first, :label, 0 "
                "FROM items JOIN sources ON sources.number = source WHERE items.number = :item "
                "ON CONFLICT DO UPDATE SET state = :state, label = :label, unused = 0",
                {"item": answer.item, "label": label, "state": state, "first": first},
            )
            store.record(outcome, origin, [(answer.item, label)])
    check_budget(store)
    return outcomes


def summary(outcomes: Counter[str]) -> str:
    return ", ".join(
        f"{outcomes[name]:,} {text}" for name, text in OUTCOMES.items() if outcomes[name] or name == "labelled"
    )


def set_aside(store: Store, items: Sequence[int]) -> int:
    """Keep those with a label out of training. The label and its charge stay."""
    query = "UPDATE states SET unused = 1 WHERE item = ? AND state = 'labelled' AND NOT unused"
    changed = [(item, None) for item in items if store.execute(query, [item]).rowcount]
    store.record("set aside", "", changed)
    return len(changed)


def is_recorded(store: Store, answer: Answer) -> bool:
    return _outcome(store, answer, False) in ("blank", "known", "outdated")


def _outcome(store: Store, answer: Answer, revert: bool) -> str:
    if answer.label is None:
        return "blank"
    state, current = (store.rows("SELECT state, label FROM states WHERE item = ?", answer.item) or [(None, None)])[0]
    if answer.label is SKIP:
        return "known" if state in ("labelled", "skipped") else "skipped"
    if current is None:
        return "labelled"
    if (label := json.dumps(answer.label)) == current:
        return "known"
    # Exports repeat earlier rounds, and must not undo a correction made elsewhere.
    earlier = store.value("SELECT 1 FROM history WHERE item = ? AND label = ?", answer.item, label)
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


def issue(store: Store, items: Sequence[int], random: Sequence[bool]) -> int:
    """Start a batch. Its items keep today's prices."""
    batch = store.execute("INSERT INTO batches VALUES (NULL, ?)", [store.now]).lastrowid or 0
    store.execute_many(
        "REPLACE INTO states SELECT items.number, source, 'pending', price, ?, ?, NULL, 0 "
        "FROM items JOIN sources ON sources.number = source WHERE items.number = ?",
        [(batch, drawn, item) for item, drawn in zip(items, random, strict=True)],
    )
    store.record("issued", f"batch {batch}", [(item, None) for item in items])
    return batch


def outstanding(store: Store, batch: int | None) -> list[int]:
    """The items still out in one batch, or in all."""
    query = "SELECT item FROM states WHERE state = 'pending' AND batch = coalesce(?, batch) ORDER BY item"
    if not (items := [item for (item,) in store.rows(query, batch)]):
        raise InputError("no items are out" + ("" if batch is None else f" in batch {batch}; see adc campaign status"))
    return items


def release(store: Store, batch: int | None) -> int:
    items = outstanding(store, batch)
    store.execute_many("UPDATE states SET state = 'released' WHERE item = ?", [(item,) for item in items])
    store.record("released", "", [(item, None) for item in items])
    return len(items)
