"""How each source is doing, as JSON that `status` can show without a model."""

from typing import Any

import numpy as np

from adc_gym.agents import make_agent
from adc_gym.campaign.histories import Point, kept_scores
from adc_gym.campaign.recheck import suspects
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import StoredLog, read_log
from adc_gym.core.observation import Estimate
from adc_gym.estimates.intervals import ENOUGH_ITEMS, measured_score, recent_rows

_PRIOR_ITEMS = 10  # A source's difficulty starts from the mean of all, which counts as this many items.
_NOISE_POWER = 3  # About undoes the errors that random labels add, and that more of them would not mend.
_NUM_SUSPECTS = 30


def estimate(store: Store) -> dict[str, Any]:
    log = read_log(store)
    measured = {} if _is_overruled(store, log) else kept_scores(store, store.setup)
    histories = dict(enumerate(measured.get("histories", [])))
    estimator, (difficulties, support) = _for_the_agent(store, log, measured.get("estimates", []))
    earlier = dict(enumerate((store.fact("estimates") or {}).get("sources", [])))
    sources = [
        {
            "difficulty": float(difficulties[source]),
            "support": float(support[source]),
            "noise": round(float(log.evidence.noise.rates[source]), 2),
            "history": _best_history(
                log, source, histories.get(source, []), earlier.get(source, {}).get("history", [])
            ),
        }
        for source in range(store.num_sources)
    ]
    metric = log.objective.metric
    return {
        "metric": metric.name,
        "higher_is_better": metric.higher_is_better,
        "estimator": estimator,
        "sources": sources,
        "suspects": suspects(store, log, _NUM_SUSPECTS),
    }


def refresh(store: Store) -> dict[str, Any]:
    """Estimate, and keep the result so that `status` need not."""
    estimates = estimate(store)
    store.set_fact("estimates", estimates | {"revision": store.revision})
    return estimates


def _is_overruled(store: Store, log: StoredLog) -> bool:
    """Whether the campaign has a model, but the latest scores came from the user's own trainer."""
    if store.setup.model == "none":
        return False
    batches = log.evidence.log.batches
    return bool(store.fact("by losses")) or (bool(batches) and log.origins[batches[-1].items[-1]] == "yours")


def _for_the_agent(store: Store, log: StoredLog, scores: list[Point | None]) -> tuple[str, Estimate]:
    """The estimator and its estimate. An agent that asks for `pool` gets the steadiest that there is."""
    fresh = log.evidence.estimate()
    if getattr(make_agent(store.setup.agent), "estimator", None) != "pool":
        return "fresh", fresh
    if any(scores):
        return "pool", _shortfalls(log, scores)
    if not fresh.support.any():
        return "fresh", fresh
    prior = _PRIOR_ITEMS * np.average(fresh.loss, weights=fresh.support)
    return "pool", Estimate((fresh.support * fresh.loss + prior) / (fresh.support + _PRIOR_ITEMS), fresh.support)


def _shortfalls(log: StoredLog, scores: list[Point | None]) -> Estimate:
    """From a perfect score. Errors in the labels' units are divided by that of a constant answer."""
    objective = log.objective
    rates = log.evidence.noise.rates
    loss = np.zeros(len(rates))
    support = np.zeros(len(rates))
    for source, score in enumerate(scores):
        if score is not None:
            loss[source] = 1 - score["score"] if objective.classes else score["score"]
            support[source] = max(score["items"], 1)
    unit = getattr(objective, "spread", 0) or 1
    return Estimate(loss / unit * (1 - rates) ** _NOISE_POWER, support)


def _best_history(log: StoredLog, source: int, kept: list[Point], earlier: list[Point]) -> list[Point]:
    """The `kept` one, unless it rests on a few test items and the log has more."""
    if kept and (kept[-1]["origin"] != "test" or kept[-1]["items"] >= ENOUGH_ITEMS):
        return kept
    logged = _logged_history(log, source, earlier)
    return logged if logged and (not kept or logged[-1]["items"] > kept[-1]["items"]) else kept


def _logged_history(log: StoredLog, source: int, earlier: list[Point]) -> list[Point]:
    """From the log alone, as it stood after each batch. An interval is costly, so an unchanged one is reused."""
    batches = log.evidence.log.batches
    history = []
    for end, batch in enumerate(batches, 1):
        rows = recent_rows(batches[:end], source) if (batch.random & (batch.sources == source)).any() else None
        if rows is None:
            continue
        point = {
            "model_labels": batch.model_labels,
            "items": len(rows.items),
            "origin": log.origins[rows.items[-1]],
            "score": log.objective.score(rows.outputs, rows.labels),
        }
        unchanged = next((old for old in earlier if point.items() <= old.items()), None)
        if unchanged:
            history.append(unchanged)
        elif score := measured_score(log.objective, rows.outputs, rows.labels):
            history.append(point | score._asdict())
    return history
