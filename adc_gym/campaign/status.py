"""Where a campaign stands."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.store import Store
from adc_gym.money import to_amount

_ENOUGH_ITEMS = 30
_SIGNIFICANT_DIGITS = 3
_ORIGINS = {
    "model": "Scores describe the model before the latest batch, which scored the items before training on them.",
    "halves": "Scores describe models trained on half of the first labels and scored on the rest, not yet on all.",
    "yours": "Scores come from the losses or probabilities that you handed in.",
}


def kept_estimates(store: Store) -> dict[str, Any] | None:
    """Unless labels or sources have been added since."""
    kept = store.fact("estimates")
    if kept and kept["revision"] == store.revision and len(kept["sources"]) == store.num_sources:
        return kept
    return None


def current_estimates(store: Store) -> dict[str, Any]:
    kept = kept_estimates(store)
    if kept:
        return kept
    from adc_gym.campaign.scoring import estimate  # Rarely needed, and it imports torch.

    return estimate(store)


def is_behind(store: Store) -> bool:
    """Whether there are labels that the model should have seen and has not."""
    trained = (store.fact("model") or {}).get("revision", 0)
    return store.setup.model != "none" and store.num_labels > 0 and trained < store.revision


@dataclass(frozen=True, repr=False)
class Status:
    """Printing it gives the table. docs/campaigns.md describes the fields."""

    budget: float
    spent: float
    pending: float
    left: float
    labels: int
    metric: str
    higher_is_better: bool
    worst: str | None
    sources: list[dict[str, Any]]
    outstanding: list[dict[str, Any]]
    notes: list[str]

    @classmethod
    def of(cls, store: Store) -> "Status":
        accounts = Accounts.of(store)
        estimates = current_estimates(store)
        awaited = store.pending_score_counts()
        sources = [_source(accounts, number, each, awaited) for number, each in enumerate(estimates["sources"])]
        outstanding = [
            {"batch": batch.number, "time": batch.time, "items": batch.num_items} for batch in store.pending_batches()
        ]
        return cls(
            budget=to_amount(accounts.budget),
            spent=to_amount(accounts.costs["labelled"].sum()),
            pending=to_amount(accounts.costs["pending"].sum()),
            left=to_amount(accounts.left),
            labels=store.num_labels,
            metric=estimates["metric"],
            higher_is_better=estimates["higher_is_better"],
            worst=_worst(sources, estimates["higher_is_better"]),
            sources=sources,
            outstanding=outstanding,
            notes=_notes(store, sources),
        )

    def __repr__(self) -> str:
        rows = {}
        for source in self.sources:
            row = {name: source[name] for name in ["labels", "spent", "pending", "skipped", "unlabelled"]}
            row[f"{self.metric} (90% interval)"] = score_text(source)
            row["from"] = evidence_text(source)
            rows[source["source"]] = row
        lines = [f"Budget {self.budget:,}: spent {self.spent:,}, pending {self.pending:,}, left {self.left:,}", ""]
        lines += [pd.DataFrame.from_dict(rows, orient="index").to_string(), ""]
        lines += [
            f"Batch {each['batch']} of {each['time'][:10]} has {each['items']} items out." for each in self.outstanding
        ]
        return "\n".join(lines + self.notes).rstrip()


def _worst(sources: list[dict[str, Any]], higher_is_better: bool) -> str | None:
    measured = [source for source in sources if source["score"] is not None]
    if not measured:
        return None
    measured.sort(key=lambda source: source["score"])
    worst = measured[0] if higher_is_better else measured[-1]
    return worst["source"]


def _notes(store: Store, sources: list[dict[str, Any]]) -> list[str]:
    origins = {source["history"][-1]["origin"] for source in sources if source["history"]}
    notes = [text for origin, text in _ORIGINS.items() if origin in origins]
    for each in sources:
        if each["noisy"]:
            notes.append(f"About {each['noise']:.0%} of the labels of {each['source']} look random; have some checked.")
    if is_behind(store):
        notes.append("The model has not seen the latest labels; adc campaign train catches up.")
    return notes


def _source(
    accounts: Accounts, number: int, estimate: dict[str, Any], awaited: dict[tuple[int, int], int]
) -> dict[str, Any]:
    """The first few labels of a batch do not displace a sound score while most of it is still out."""
    history = estimate["history"]
    for index, point in enumerate(estimate["history"]):
        still_out = awaited.get((number, point["model_labels"]), 0)
        if point["items"] >= min(still_out, _ENOUGH_ITEMS):
            history = estimate["history"][: index + 1]
    latest = history[-1] if history else {}
    return {
        "source": accounts.names[number],
        "price": to_amount(accounts.prices[number]),
        "labels": int(accounts.counts["labelled"][number]),
        "spent": to_amount(accounts.costs["labelled"][number]),
        "pending": to_amount(accounts.costs["pending"][number]),
        "skipped": int(accounts.counts["skipped"][number]),
        "unlabelled": int(accounts.free[number]),
        **{name: latest.get(name) for name in ["score", "low", "high", "items", "model_labels"]},
        "noisy": bool(estimate["noise"]),
        "noise": estimate["noise"],
        "history": history,
    }


def score_text(point: dict[str, Any]) -> str:
    if point["score"] is None:
        return "unmeasured"
    size = abs(point["score"]) or 1
    decimals = max(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(size)), 0)

    def text(name: str) -> str:
        return f"{point[name] or 0:,.{decimals}f}"

    if point["low"] is None:
        return text("score")
    return f"{text('score')} ({text('low')} to {text('high')})"


def evidence_text(point: dict[str, Any]) -> str:
    return f"{point['items']} items, at {point['model_labels']} labels" if point["items"] else ""
