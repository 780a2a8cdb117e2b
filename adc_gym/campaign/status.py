"""Where a campaign stands."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from adc_gym.budget import to_amount
from adc_gym.campaign.recording import Accounts
from adc_gym.campaign.store import Store

_ENOUGH = 30  # Items.
_ORIGINS = {
    "model": "Scores describe the model before the latest batch, which scored the items before training on them.",
    "halves": "Scores describe models trained on half of the first labels and scored on the rest, not yet on all.",
    "yours": "Scores come from the losses or probabilities that you handed in.",
}


def kept_estimates(store: Store) -> dict[str, Any] | None:
    """Unless labels or sources have been added since."""
    kept, now = store.fact("estimates"), (store.revision, store.value("SELECT count(*) FROM sources"))
    return kept if kept and (kept["revision"], len(kept["sources"])) == now else None


def current_estimates(store: Store) -> dict[str, Any]:
    if kept := kept_estimates(store):
        return kept
    from adc_gym.campaign.scoring import estimate  # Rarely needed, and it imports torch.

    return estimate(store)[0]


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
        accounts, estimates = Accounts.of(store), current_estimates(store)
        query = "SELECT source, seen, count(*) FROM scores JOIN states USING (item) "
        query += "WHERE state = 'pending' AND random GROUP BY 1, 2"
        awaited = {(source, seen): count for source, seen, count in store.rows(query)}
        sources = [_source(accounts, number, each, awaited) for number, each in enumerate(estimates["sources"])]
        measured = sorted((each for each in sources if each["score"] is not None), key=lambda each: each["score"])
        origins = {each["history"][-1]["origin"] for each in sources if each["history"]}
        notes = [text for origin, text in _ORIGINS.items() if origin in origins]
        notes += [
            f"About {each['noise']:.0%} of the labels of {each['source']} look random; have some checked."
            for each in sources
            if each["noisy"]
        ]
        notes += ["The model has not seen the latest labels; adc campaign train catches up."] * is_behind(store)
        batches = store.rows(
            "SELECT number, time, count(*) FROM batches JOIN states ON batch = number "
            "WHERE state = 'pending' GROUP BY 1"
        )
        return cls(
            budget=to_amount(accounts.budget),
            spent=to_amount(accounts.costs["labelled"].sum()),
            pending=to_amount(accounts.costs["pending"].sum()),
            left=to_amount(accounts.left),
            labels=store.num_labels,
            metric=estimates["metric"],
            higher_is_better=estimates["higher_is_better"],
            worst=measured[0 if estimates["higher_is_better"] else -1]["source"] if measured else None,
            sources=sources,
            outstanding=[{"batch": number, "time": time, "items": count} for number, time, count in batches],
            notes=notes,
        )

    def __repr__(self) -> str:
        rows = {
            each["source"]: {name: each[name] for name in ["labels", "spent", "pending", "skipped", "unlabelled"]}
            | {f"{self.metric} (90% interval)": score_text(each), "from": evidence_text(each)}
            for each in self.sources
        }
        lines = [f"Budget {self.budget:,}: spent {self.spent:,}, pending {self.pending:,}, left {self.left:,}", ""]
        lines += [pd.DataFrame.from_dict(rows, orient="index").to_string(), ""]
        lines += [
            f"Batch {each['batch']} of {each['time'][:10]} has {each['items']} items out." for each in self.outstanding
        ]
        return "\n".join(lines + self.notes).rstrip()


def _source(
    accounts: Accounts, number: int, estimate: dict[str, Any], awaited: dict[tuple[int, int], int]
) -> dict[str, Any]:
    """The first few labels of a batch do not displace a sound score while most of it is still out."""
    history = estimate["history"]
    sound = [each for each in history if each["items"] >= min(awaited.get((number, each["model_labels"]), 0), _ENOUGH)]
    history = history[: history.index(sound[-1]) + 1] if sound else history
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
    score, low, high = (
        f"{point[name] or 0:,.{max(2 - math.floor(math.log10(size)), 0)}f}" for name in ("score", "low", "high")
    )
    return score if point["low"] is None else f"{score} ({low} to {high})"


def evidence_text(point: dict[str, Any]) -> str:
    return f"{point['items']} items, at {point['model_labels']} labels" if point["items"] else ""
