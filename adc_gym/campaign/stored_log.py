"""The campaign's prediction log. Outputs are stored when a batch goes out, and count once its labels are back."""

import base64
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.campaign.configuration import UNDECIDED, Setup
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_outputs import stacked
from adc_gym.core.prediction_log import Predictions
from adc_gym.core.storage import from_bytes, to_bytes
from adc_gym.data.boxes.box import Box, BoxRows
from adc_gym.data.label_sets import MULTI_LABEL
from adc_gym.data.roles import class_values
from adc_gym.errors import InputError
from adc_gym.estimates.fresh import FreshEvidence
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.metrics import Metric, as_logits
from adc_gym.tasks.multi_label import multi_label_objective
from adc_gym.tasks.objectives import Objective, objective_for

OWN_LOSS = "your loss"
_NO_CHANCE = 10  # How far below all others lies the logit of a class that was added later.


class StoredLog(NamedTuple):
    """`origins` says for each item which kind of model scored it: `model`, `halves` or `yours`."""

    evidence: FreshEvidence
    objective: Objective
    origins: dict[int, str]

    def batches_from(self, *origins: str) -> list[Predictions]:
        """The log without the rows of other origins."""
        batches = [
            batch.rows(np.flatnonzero([self.origins[item] in origins for item in batch.items.tolist()]))
            for batch in self.evidence.log.batches
        ]
        return [batch for batch in batches if len(batch.items)]


def objective_of(setup: Setup) -> Objective:
    if setup.kind == "detection":
        if setup.metric is not None:
            raise InputError("a detector is always scored by mAP@50")
        return Detection(classes=tuple(setup.classes))
    if setup.kind == MULTI_LABEL:
        return multi_label_objective(class_values(setup.classes), setup.metric)
    plainest = "accuracy" if setup.classes else "rmse"
    name = plainest if setup.metric in (None, UNDECIDED) else str(setup.metric)
    return objective_for(class_values(setup.classes), name)


def label_rows(setup: Setup, labels: Sequence[Any]) -> Any:
    if setup.kind == "detection":
        return BoxRows([[Box(*box) for box in boxes] for boxes in labels], setup.classes)
    if setup.kind == "regression":
        return (np.array(labels, float) - setup.label_offset).astype(np.float32)
    if setup.kind == MULTI_LABEL:
        rows = [[name in own for name in setup.classes] for own in labels]
        return np.array(rows, np.uint8).reshape(len(labels), len(setup.classes))
    codes = {name: code for code, name in enumerate(setup.classes)}
    return np.array([codes[name] for name in labels], np.int64)


def read_log(store: Store) -> StoredLog:
    """It is read anew each time, since labels come late and may be corrected."""
    setup = store.setup
    by_losses = store.fact("by losses")
    rows = store.labelled_losses() if by_losses else store.labelled_outputs()
    objective = objective_of(setup)
    evidence = FreshEvidence((1, store.num_sources), len(setup.classes), doubts_labels=not by_losses)
    if not rows:
        return StoredLog(evidence, own_loss_objective(torch.ones(1)) if by_losses else objective, {})
    if by_losses:
        outputs = labels = torch.tensor([row.loss for row in rows])
        objective = own_loss_objective(outputs)
    else:
        outputs = _outputs(setup, [row.outputs for row in rows])
        labels = torch.as_tensor(label_rows(setup, [json.loads(row.label) for row in rows])[np.arange(len(rows))])
        objective = objective.adapt(labels, [])
    items = np.array([row.item for row in rows])
    sources = np.array([row.source for row in rows])
    random = np.array([row.random for row in rows], bool)
    seen = np.array([row.seen for row in rows])
    for model_labels in np.unique(seen).tolist():
        everything = Predictions(model_labels, items, sources, outputs, labels, random)
        evidence.record(everything.rows(np.flatnonzero(seen == model_labels)), objective, labels)
    return StoredLog(evidence, objective, {row.item: row.origin for row in rows})


def own_loss_objective(losses: Tensor) -> Objective:
    """For outputs that are the losses of the user's own trainer."""
    metric = Metric(OWN_LOSS, lambda losses, _: losses.mean(), higher_is_better=False)
    return Objective(metric, lambda losses, _: losses, unit=float(losses.abs().mean()) or 1)


def _outputs(setup: Setup, blobs: Sequence[bytes]) -> Tensor:
    return torch.cat([for_all_classes(setup, torch.from_numpy(rows)) for rows in stacked(blobs)])


def for_all_classes(setup: Setup, outputs: Tensor) -> Tensor:
    """In one shape, whichever model gave them. A class that was added since had no chance."""
    if setup.kind == "regression":
        return outputs.reshape(len(outputs), 1)
    if setup.kind == MULTI_LABEL:
        return F.pad(outputs, (0, len(setup.classes) - outputs.shape[1]), value=-_NO_CHANCE)
    if setup.kind != "classification":
        return outputs
    logits = as_logits(outputs)
    no_chance = logits.amin(1, keepdim=True) - _NO_CHANCE
    return torch.cat([logits, no_chance.expand(-1, len(setup.classes) - logits.shape[1])], dim=1)


def keep_left_out(store: Store, left_out: Predictions | None) -> None:
    """The stored model's leave-one-out outputs, if it has any."""
    content = left_out and to_bytes({"items": left_out.items, "outputs": left_out.outputs})
    store.set_fact("left out", content and base64.b64encode(content).decode())


def read_left_out(store: Store) -> tuple[np.ndarray, Tensor] | None:
    """The items and their outputs."""
    text = store.fact("left out")
    if not text or store.setup.model == "none":
        return None
    kept = from_bytes(base64.b64decode(text))
    return kept["items"], for_all_classes(store.setup, kept["outputs"])
