"""Several answers to one item: the label that they make, and how well labellers agree."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from statistics import fmean
from typing import Any

from adc_gym.campaign.store import Store
from adc_gym.campaign.store.rows import AnswerRow
from adc_gym.data.boxes.box import Box

_SAME_OBJECT = 0.5  # The overlap (intersection over union) from which two boxes of a class agree.
_TIE_DIGITS = 12


def combined_label(kind: str, answers: Sequence[AnswerRow]) -> str:
    """The label of an item with these answers, which come oldest first.

    Each labeller's latest answer counts. The newest correction wins. Without one, the answer closest to the others
    does, which is the majority among classes and the median among numbers. A tie goes to the newest.
    """
    latest: dict[str, AnswerRow] = {}
    for answer in reversed(answers):
        latest.setdefault(answer.labeller or "", answer)
    for answer in latest.values():
        if answer.correction:
            return answer.label
    labels = [answer.label for answer in latest.values()]

    def distance_to_all(label: str) -> float:
        total = sum(_distance(kind, label, other) for other in labels)
        return float(f"{total:.{_TIE_DIGITS}g}")

    return min(labels, key=distance_to_all)


def confirmed_items(store: Store) -> list[int]:
    """Those whose label was re-checked, corrected, or given by two labellers."""
    labels = dict(store.training_labels())
    confirmed = []
    for _, answers in _by_item(store):
        item = answers[0].item
        supporters = {answer.labeller or "" for answer in answers if answer.label == labels[item]}
        if len(supporters) > 1 or any(answer.correction or answer.recheck for answer in answers):
            confirmed.append(item)
    return confirmed


def agreement(store: Store) -> dict[str, Any]:
    """How well two answers to one item agree, as JSON with the lists `sources` and `labellers`.

    An entry has its `source` or `labeller`, its number of `answers`, the number of items that could be `compared`,
    and two means over those items, each None where it does not apply. `agreement` is the share of pairs of answers
    with the same class, or of boxes with a match. `difference` is the absolute difference between numbers.
    """
    kind = store.setup.kind
    names = store.source_names()
    of_source: dict[str, list[list[float]]] = {name: [] for name in names}
    num_answers = dict.fromkeys(names, 0)
    of_labeller = defaultdict(list)
    for source, answers in _by_item(store):
        # A changed mind replaces an answer, but a re-check is a second opinion even if it names nobody.
        opinions = list({(answer.labeller or "", answer.recheck): answer for answer in answers}.values())
        pairs = [(a.labeller, b.labeller, _distance(kind, a.label, b.label)) for a, b in combinations(opinions, 2)]
        num_answers[names[source]] += len(opinions)
        of_source[names[source]].append([distance for _, _, distance in pairs])
        for labeller in {answer.labeller for answer in opinions if answer.labeller}:
            of_labeller[labeller].append([distance for *both, distance in pairs if labeller in both])
    return {
        "sources": [{"source": name, "answers": num_answers[name], **_means(kind, of_source[name])} for name in names],
        "labellers": [
            {"labeller": name, "answers": len(items), **_means(kind, items)}
            for name, items in sorted(of_labeller.items())
        ],
    }


def _by_item(store: Store) -> Iterator[tuple[int, list[AnswerRow]]]:
    """Each item's source and answers."""
    for (source, _), rows in groupby(store.answers(), key=lambda row: (row[0], row[1].item)):
        yield source, [answer for _, answer in rows]


def _means(kind: str, distances_by_item: list[list[float]]) -> dict[str, Any]:
    compared = [fmean(distances) for distances in distances_by_item if distances]
    means: dict[str, Any] = {"compared": len(compared), "agreement": None, "difference": None}
    if compared and kind == "regression":
        means["difference"] = fmean(compared)
    elif compared:
        means["agreement"] = 1 - fmean(compared)
    return means


def _distance(kind: str, label: str, other: str) -> float:
    """Between labels as JSON. For boxes and lists it is the share of them without a match on the other side."""
    if label == other:
        return 0
    if kind == "classification":
        return 1
    if kind == "regression":
        return abs(json.loads(label) - json.loads(other))
    if kind == "multi-label":
        ours, theirs = set(json.loads(label)), set(json.loads(other))
        return len(ours ^ theirs) / (len(ours) + len(theirs))
    boxes = [Box(*box) for box in json.loads(label)]
    unmatched = [Box(*box) for box in json.loads(other)]
    total = len(boxes) + len(unmatched)
    num_matched = 0
    for box in boxes:
        overlaps = [_overlap(box, candidate) for candidate in unmatched]
        if max(overlaps, default=0) >= _SAME_OBJECT:
            del unmatched[overlaps.index(max(overlaps))]
            num_matched += 2
    return 1 - num_matched / total


def _overlap(box: Box, other: Box) -> float:
    width = min(box.right, other.right) - max(box.left, other.left)
    height = min(box.bottom, other.bottom) - max(box.top, other.top)
    if box.name != other.name or min(width, height) <= 0:
        return 0
    areas = sum((each.right - each.left) * (each.bottom - each.top) for each in (box, other))
    return width * height / (areas - width * height)
