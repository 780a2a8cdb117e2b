"""How each source is doing, as JSON that `status` can show without a model."""

import math
from typing import Any

import numpy as np
import torch

from adc_gym.agents import make_agent
from adc_gym.campaign.items import labelled
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import StoredLog, label_rows, read_log, read_pool_outputs
from adc_gym.core.observation import Estimate
from adc_gym.estimates.intervals import score_interval
from adc_gym.estimates.pool import pool_estimate


def estimate(store: Store) -> dict[str, Any]:
    log = read_log(store)
    estimator, (difficulties, support) = _for_the_agent(store, log)
    earlier = dict(enumerate((store.fact("estimates") or {}).get("sources", [])))
    sources = [
        {
            "difficulty": float(difficulties[source]),
            "support": float(support[source]),
            "noise": round(float(log.evidence.noise.rates[source]), 2),
            "history": _history(log, source, earlier.get(source, {}).get("history", [])),
        }
        for source in range(store.num_sources)
    ]
    metric = log.objective.metric
    return {
        "metric": metric.name,
        "higher_is_better": metric.higher_is_better,
        "estimator": estimator,
        "sources": sources,
    }


def refresh(store: Store) -> dict[str, Any]:
    """Estimate, and keep the result so that `status` need not."""
    estimates = estimate(store)
    store.set_fact("estimates", estimates | {"revision": store.revision})
    return estimates


def _for_the_agent(store: Store, log: StoredLog) -> tuple[str, Estimate]:
    """The estimator and its estimate: `pool` if the agent asks for that and our own model did the scoring."""
    setup = store.setup
    sample = read_pool_outputs(store)
    is_ours = setup.model != "none" and not store.fact("by losses")
    labels = labelled(store)[1]
    if not (sample and is_ours and labels) or getattr(make_agent(setup.agent), "estimator", None) != "pool":
        return "fresh", log.evidence.estimate()
    bought = torch.from_numpy(label_rows(setup, labels))
    return "pool", pool_estimate(log.objective, log.evidence, *sample, bought)


def _history(log: StoredLog, source: int, earlier: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A source's score on the random items of each batch. An interval is costly, so an unchanged one is reused."""
    history = []
    for batch in log.evidence.log.batches:
        rows = np.flatnonzero(batch.random & (batch.sources == source))
        if not len(rows):
            continue
        fair = batch.rows(rows)
        score = log.objective.score(fair.outputs, fair.labels)
        point = {
            "model_labels": batch.model_labels,
            "items": len(rows),
            "origin": log.origins[fair.items[-1]],
            "score": _finite(score),
        }
        unchanged = next((old for old in earlier if point.items() <= old.items()), None)
        if unchanged is None:
            low, high = score_interval(log.objective, score, fair.outputs, fair.labels)
            point |= {"low": _finite(low), "high": _finite(high)}
        history.append(unchanged or point)
    return history


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
