"""The labels that are most likely to be wrong."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adc_gym.campaign.answers import confirmed_items
from adc_gym.campaign.items import labelled
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import StoredLog, label_rows, objective_of, read_left_out, read_log
from adc_gym.core.prediction_log import Predictions
from adc_gym.estimates.current import can_estimate
from adc_gym.estimates.wrong_labels import label_doubts
from adc_gym.tasks.objectives import Objective


class _Ranked(NamedTuple):
    objective: Objective
    rows: Predictions


def doubtful_items(store: Store, count: int) -> list[int]:
    """Up to `count` labelled items, the most doubtful first. None of them is confirmed by several answers."""
    ranked = _ranked(store, read_log(store), count)
    return [] if ranked is None else ranked.rows.items.tolist()


def suspects(store: Store, log: StoredLog, count: int) -> list[dict[str, Any]]:
    """Those of them where the model gives another class or number, as JSON with its `answer`."""
    ranked = _ranked(store, log, count)
    if ranked is None or not can_estimate(ranked.objective) or store.setup.kind == "detection":
        return []
    objective, rows = ranked
    items = store.items(rows.items, images=False)
    names = store.source_names()
    labels = dict(zip(*labelled(store), strict=True))
    found = [
        {"item": item, "item_id": id, "source": names[source], "label": labels[item], "answer": _answer(objective, row)}
        for item, id, source, row in zip(rows.items.tolist(), items["id"], rows.sources, rows.outputs, strict=True)
    ]
    return [each for each in found if each["answer"] != each["label"]]


def _answer(objective: Objective, outputs: Tensor) -> str | float | list[str]:
    if objective.kind == "multi-label":
        return [str(name) for name, logit in zip(objective.classes, outputs, strict=True) if logit > 0]
    return str(objective.classes[int(outputs.argmax())]) if objective.classes else float(outputs.nan_to_num())


def _ranked(store: Store, log: StoredLog, count: int) -> _Ranked | None:
    """By the stored model's leave-one-out outputs, or else by the log."""
    held_out = _left_out(store)
    objective = log.objective if held_out is None else objective_of(store.setup)
    if held_out is None and log.evidence.log.batches:
        held_out = Predictions.joined(log.evidence.log.batches)
    if held_out is None:
        return None
    order = np.argsort(-label_doubts(objective, held_out), kind="stable")
    unconfirmed = order[~np.isin(held_out.items[order], confirmed_items(store))]
    return _Ranked(objective, held_out.rows(unconfirmed[:count]))


def _left_out(store: Store) -> Predictions | None:
    """With today's labels, since some may have been corrected or set aside."""
    kept = read_left_out(store)
    if kept is None:
        return None
    kept_items, outputs = kept
    labels = dict(zip(*labelled(store), strict=True))
    rows = np.flatnonzero(np.isin(kept_items, list(labels)))
    if not len(rows):
        return None
    items = kept_items[rows]
    sources = store.sources_of(items)
    own_labels = torch.from_numpy(label_rows(store.setup, [labels[item] for item in items.tolist()]))
    return Predictions(len(items), items, sources, outputs[rows], own_labels, np.zeros(len(items), bool))
