"""Where a campaign stands."""

from dataclasses import dataclass
from typing import Any

from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.answers import agreement, confirmed_items
from adc_gym.campaign.outlook import Outlook
from adc_gym.campaign.store import Store
from adc_gym.campaign.summary import summary
from adc_gym.money import to_amount

IS_BEHIND = "The model has not seen the latest labels; adc campaign train catches up"
_NUM_SUSPECTS = 10
_ORIGINS = {
    "estimate": "Scores are estimates for the current model, from its answers to items that it had not learnt.",
    "test": "Scores from test items are those of the current model on your own test set.",
    "model": "Scores from random items describe the models before the latest batches, which had not learnt them.",
    "halves": "Scores describe models trained on half of the first labels and scored on the rest, not yet on all.",
    "yours": "Scores come from the losses or probabilities that you handed in.",
}


def kept_estimates(store: Store) -> dict[str, Any] | None:
    """Unless labels or sources have been added since, or they are the release's, which scored an older model."""
    kept = store.fact("estimates")
    if kept and "suspects" in kept and kept["revision"] == store.revision and len(kept["sources"]) == store.num_sources:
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
    """Printing it gives the table. docs/campaign-reports.md describes the fields."""

    budget: float
    spent: float
    pending: float
    left: float
    labels: int
    metric: str
    higher_is_better: bool
    worst: str | None
    target: float | None
    advice: str
    reason: str
    sources: list[dict[str, Any]]
    suspects: list[dict[str, Any]]
    agreement: dict[str, Any]
    outstanding: list[dict[str, Any]]
    notes: list[str]

    @classmethod
    def of(cls, store: Store) -> "Status":
        setup = store.setup
        accounts = Accounts.of(store)
        estimates = current_estimates(store)
        higher_is_better = estimates["higher_is_better"]
        sources = [_source(accounts, number, each) for number, each in enumerate(estimates["sources"])]
        agreed = agreement(store)
        target = None if store.fact("by losses") else setup.target
        picks = setup.picker != "random"
        has_one_class = setup.kind == "classification" and store.num_distinct_labels == 1
        outlook = Outlook(
            sources, agreed["sources"], target, higher_is_better, len(setup.classes), picks, has_one_class
        )
        advice, reason = outlook.advise()
        if target is not None:
            sources = [source | outlook.needs(number) for number, source in enumerate(sources)]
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
            higher_is_better=higher_is_better,
            worst=_worst(sources, higher_is_better),
            target=target,
            advice=advice,
            reason=reason,
            sources=sources,
            suspects=_suspects(store, estimates["suspects"]),
            agreement=agreed,
            outstanding=outstanding,
            notes=_notes(store, sources),
        )

    def __repr__(self) -> str:
        return summary(self)


def _worst(sources: list[dict[str, Any]], higher_is_better: bool) -> str | None:
    measured = [source for source in sources if source["score"] is not None]
    if not measured:
        return None
    measured.sort(key=lambda source: source["score"])
    worst = measured[0] if higher_is_better else measured[-1]
    return worst["source"]


def _suspects(store: Store, kept: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Confirming a label calls for no new model, so the kept list may be out of date."""
    confirmed = set(confirmed_items(store)) if kept else set()
    suspects = [each for each in kept if each["item"] not in confirmed][:_NUM_SUSPECTS]
    return [{name: value for name, value in each.items() if name != "item"} for each in suspects]


def _notes(store: Store, sources: list[dict[str, Any]]) -> list[str]:
    origins = {source["origin"] for source in sources}
    notes = [text for origin, text in _ORIGINS.items() if origin in origins]
    if store.fact("by losses") and store.setup.target is not None:
        notes.append("Losses cannot be compared with the target; hand in probabilities for a forecast.")
    if store.setup.model == "none" and store.test_items():
        notes.append("Test items measure your own model whenever you give its answers to adc campaign score.")
    for each in sources:
        if each["noisy"]:
            notes.append(f"About {each['noise']:.0%} of the labels of {each['source']} look random; have some checked.")
    if is_behind(store):
        notes.append(f"{IS_BEHIND}.")
    return notes


def _source(accounts: Accounts, number: int, estimate: dict[str, Any]) -> dict[str, Any]:
    history = estimate["history"]
    latest = history[-1] if history else {}
    return {
        "source": accounts.names[number],
        "price": to_amount(accounts.prices[number]),
        "labels": int(accounts.counts["labelled"][number]),
        "spent": to_amount(accounts.costs["labelled"][number]),
        "pending": to_amount(accounts.costs["pending"][number]),
        "out": int(accounts.counts["pending"][number]),
        "skipped": int(accounts.counts["skipped"][number]),
        "unlabelled": int(accounts.free[number]),
        **{
            name: latest.get(name) for name in ["score", "low", "high", "items", "test_items", "model_labels", "origin"]
        },
        "noisy": bool(estimate["noise"]),
        "noise": estimate["noise"],
        "history": history,
    }
