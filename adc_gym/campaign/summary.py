"""The status in words, for the terminal. The HTML report uses the same phrases."""

import math
from typing import TYPE_CHECKING, Any

import pandas as pd

from adc_gym.data.tables import listed

if TYPE_CHECKING:
    from adc_gym.campaign.status import Status

_SIGNIFICANT_DIGITS = 3
LIMITS = {
    "labels": "wrong labels seem to limit it; have some re-checked",
    "pool": "its unlabelled items run out first; add more of them",
    "model": "the model seems to limit it; try another model or more telling inputs",
}


def summary(status: "Status") -> str:
    scores = {}
    for source in status.sources:
        row = {name: source[name] for name in ["labels", "spent", "pending", "skipped", "unlabelled"]}
        row[f"{status.metric} (90% interval)"] = score_text(source)
        row["from"] = evidence_text(source)
        scores[source["source"]] = row
    parts = [
        f"Budget {status.budget:,}: spent {status.spent:,}, pending {status.pending:,}, left {status.left:,}",
        _table(scores),
        _needs(status),
        f"Advice: {status.advice}. {status.reason}",
        _agreement(status),
    ]
    lines = [
        f"Batch {each['batch']} of {each['time'][:10]} has {each['items']} items out." for each in status.outstanding
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(lines + status.notes)]))


def score_text(point: dict[str, Any]) -> str:
    if point["score"] is None:
        return "unmeasured"
    score, low, high = (number_text(point[end] or 0, like=point["score"]) for end in ("score", "low", "high"))
    return score if point["low"] is None else f"{score} ({low} to {high})"


def number_text(value: float, *, like: float) -> str:
    """With the decimals that suit `like`."""
    decimals = max(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(abs(like) or 1)), 0)
    return f"{value:,.{decimals}f}"


def evidence_text(point: dict[str, Any]) -> str:
    if point["score"] is None:
        return ""
    if point["origin"] == "test":
        return f"{point['items']:,} test items"
    if point["origin"] == "estimate":
        tests = f" and {point['test_items']:,} test items" if point["test_items"] else ""
        return f"{point['items']:,} labels{tests}"
    return f"{point['items']:,} random items, at {point['model_labels']:,} labels"


def need_text(source: dict[str, Any], field: str) -> str:
    """For `labels_to_target` or `cost_to_target`. Where there is no number, the former says why."""
    if source["outlook"] != "reachable":
        reasons = {"met": "none: target met", "unknown": "not known yet", "out of reach": "out of reach"}
        return reasons[source["outlook"]] if field == "labels_to_target" else ""
    need = source[field]
    if need["high"] is None and not need["low"]:
        return f"{need['estimate']:,} (may be none, or prove out of reach)"
    if need["high"] is None:
        return f"{need['estimate']:,} (at least {need['low']:,}; may prove out of reach)"
    return f"{need['estimate']:,} ({need['low']:,} to {need['high']:,})"


def total_text(status: "Status") -> str:
    """What the sources that can reach the target need together. Empty if there are none."""
    reachable = [source for source in status.sources if source["outlook"] == "reachable"]
    if not reachable:
        return ""
    labels = sum(source["labels_to_target"]["estimate"] for source in reachable)
    cost = round(sum(source["cost_to_target"]["estimate"] for source in reachable), 6)
    beyond = round(cost - status.left - status.pending, 6)
    verdict = f"{beyond:,} more than the budget has left" if beyond > 0 else "within the budget"
    price = f"That costs {cost:,}, which is {verdict}."
    return f"The sources that can still reach it need about {labels:,} more labels. {price}"


def agreement_text(entry: dict[str, Any]) -> str:
    """For a source or a labeller."""
    if not entry["compared"]:
        return "no item has two answers"
    if entry["agreement"] is None:
        return f"differ by {number_text(entry['difference'], like=entry['difference'])} on {entry['compared']:,} items"
    return f"{entry['agreement']:.0%} on {entry['compared']:,} items"


def _needs(status: "Status") -> str:
    if status.target is None:
        return ""
    columns = {"more labels (90% interval)": "labels_to_target"}
    if any(source["price"] != 1 for source in status.sources):
        columns["cost"] = "cost_to_target"
    needs = {
        source["source"]: {title: need_text(source, field) for title, field in columns.items()}
        for source in status.sources
    }
    lines = [f"To reach the target of {status.target:g}:", _table(needs), total_text(status)]
    for limit, text in LIMITS.items():
        if names := [source["source"] for source in status.sources if source["limit"] == limit]:
            lines.append(f"Out of reach for {listed(names)}: {text}.")
    return "\n".join(filter(None, lines))


def _agreement(status: "Status") -> str:
    rows = {
        f"{kind} {entry[kind]}": {"answers": entry["answers"], "agreement": agreement_text(entry)}
        for kind in ("source", "labeller")
        for entry in status.agreement[f"{kind}s"]
        if entry["compared"]
    }
    return _table(rows) if rows else ""


def _table(rows: dict[str, dict[str, Any]]) -> str:
    return pd.DataFrame.from_dict(rows, orient="index").to_string()
