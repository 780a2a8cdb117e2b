"""How each source is doing, from outputs that were stored before any training on their items."""

import io
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.store import Store
from adc_gym.data.boxes.box import Box, BoxRows
from adc_gym.data.roles import class_values
from adc_gym.learning.estimators import FORGETTING
from adc_gym.learning.noise import NoiseModel
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.objectives import Classification, Metric, Objective, Regression, as_logits

_Z = 1.6449  # For 90%.
_RESAMPLES, _LEAST_RESAMPLED, _MOST_RESAMPLED = 200, 5, 1000
_CHUNK = 256


def objective_of(setup: Setup) -> Objective:
    if setup.kind == "detection":
        return Detection(classes=tuple(setup.classes))
    return Regression() if setup.kind == "regression" else Classification(classes=class_values(setup.classes))


def label_rows(setup: Setup, labels: Sequence[Any]) -> Any:
    if setup.kind == "detection":
        return BoxRows([[Box(*box) for box in boxes] for boxes in labels], setup.classes)
    codes = {name: code for code, name in enumerate(setup.classes)}
    return (
        np.array(labels, np.float32)
        if setup.kind == "regression"
        else np.array([codes[name] for name in labels], np.int64)
    )


def keep_outputs(store: Store, items: Iterable[int], outputs: Tensor, seen: int, origin: str) -> None:
    """`seen` is the number of labels that the model had. Items scored at one such number make one estimate."""
    for item, row in zip(items, outputs.cpu().numpy(), strict=True):
        np.save(buffer := io.BytesIO(), row)
        store.set_outputs(int(item), seen, origin, buffer.getvalue())


def _outputs(setup: Setup, blobs: Sequence[bytes]) -> Tensor:
    rows = [torch.from_numpy(np.load(io.BytesIO(blob), allow_pickle=False)) for blob in blobs]
    if setup.kind == "classification":  # A class that was added later had no chance.
        logits = [as_logits(row[None])[0] for row in rows]
        rows = [F.pad(row, (0, len(setup.classes) - len(row)), value=float(row.min()) - 10) for row in logits]
    return torch.stack(rows)


def estimate(store: Store, *, scores: bool = True) -> tuple[dict[str, Any], dict[int, float]]:
    """The estimates as JSON, and the trust in each item of the sources that look noisy.

    Without `scores`, the costly history of each source is left empty.
    """
    setup, num_sources = store.setup, store.num_sources
    by_losses = store.fact("by losses")
    rows = store.labelled_losses() if by_losses else store.labelled_outputs()
    objective, noise = objective_of(setup), NoiseModel(num_sources, len(setup.classes))
    each = [{"difficulty": 0.0, "support": 0.0, "noise": 0.0, "history": []} for _ in range(num_sources)]
    if not rows:
        return _summary(objective.metric, each), {}
    items, sources, seen, random = np.array([(row.item, row.source, row.seen, row.random) for row in rows]).T
    if not by_losses:
        outputs = _outputs(setup, [row.outputs for row in rows])
        labels = torch.as_tensor(label_rows(setup, [json.loads(row.label) for row in rows])[np.arange(len(rows))])
        objective = objective.adapt(labels, [])
    else:
        outputs = labels = torch.tensor([row.loss for row in rows])
        metric = Metric("your loss", lambda losses, _: losses.mean(), higher_is_better=False)
        objective = Objective(metric, lambda losses, _: losses, unit=float(outputs.abs().mean()) or 1)

    difficulties, trust = np.zeros(len(rows)), np.ones(len(rows))
    for stage in np.unique(seen):
        for chunk in np.array_split(own := np.flatnonzero(seen == stage), -(-len(own) // _CHUNK)):
            judged = objective.judge(outputs[chunk], labels[chunk], None if by_losses else labels)
            difficulties[chunk], trust[chunk] = noise.weigh(sources[chunk], judged.numpy())
    weights = trust * random * (np.searchsorted(seen, seen, "right") / len(seen)) ** FORGETTING
    trusted: dict[int, float] = {}
    earlier = dict(enumerate((store.fact("estimates") or {}).get("sources", [])))
    for source in np.unique(sources).tolist():
        own, history = np.flatnonzero(sources == source), []
        for stage in np.unique(seen[own][random[own] > 0]).tolist() if scores else ():
            fair = own[(seen[own] == stage) & (random[own] > 0)]
            point = {"model_labels": stage, "items": len(fair), "origin": rows[fair[-1]].origin}
            score = objective.score(outputs[fair], labels[fair])
            point["score"] = _finite(score)
            same = (old for old in earlier.get(source, {}).get("history", []) if old == old | point)
            history.append(next(same, None) or point | _interval(objective, score, outputs[fair], labels[fair]))
        support = float(weights[own].sum())
        difficulty = float(weights[own] @ np.fmin(difficulties[own], 1)) / (support or 1)
        each[source] = {
            "difficulty": difficulty,
            "support": support,
            "noise": round(noise.rates[source], 2),
            "history": history,
        }
        if noise.rates[source]:
            trusted |= dict(zip(items[own].tolist(), noise.trust_in(source).tolist(), strict=True))
    return _summary(objective.metric, each), trusted


def _summary(metric: Metric, sources: list[dict[str, Any]]) -> dict[str, Any]:
    return {"metric": metric.name, "higher_is_better": metric.higher_is_better, "sources": sources}


def _interval(objective: Objective, score: float, outputs: Tensor, labels: Tensor) -> dict[str, float | None]:
    """The score's 90% interval: Wilson's for accuracy, and otherwise a bootstrap over the items."""
    count = len(labels)
    if isinstance(objective, Classification):
        centre, spread = (
            score + _Z**2 / (2 * count),
            _Z * math.sqrt((score * (1 - score) + _Z**2 / (4 * count)) / count),
        )
        ends = np.clip(np.array([centre - spread, centre + spread]) / (1 + _Z**2 / count), 0, 1)
    elif count >= _LEAST_RESAMPLED:
        draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, min(count, _MOST_RESAMPLED)))
        ends = np.quantile([objective.score(outputs[draw], labels[draw]) for draw in draws], [0.05, 0.95])
        ends = score + (ends - score) * math.sqrt(draws.shape[1] / count)
    else:
        ends = np.full(2, np.nan)
    return {"low": _finite(ends[0]), "high": _finite(ends[1])}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def refresh(store: Store) -> dict[str, Any]:
    """Estimate, and keep the result so that `status` need not."""
    estimates = estimate(store)[0]
    store.set_fact("estimates", estimates | {"revision": store.revision})
    return estimates
