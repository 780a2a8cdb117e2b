"""Losses or class probabilities from the user's own trainer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_outputs import Outputs
from adc_gym.data.cells import to_numbers, to_text
from adc_gym.data.tables import Data, Table, listed, read_table
from adc_gym.errors import InputError

_LEAST_PROBABILITY = 1e-9
_SUM_TOLERANCE = 0.05


@dataclass(frozen=True)
class OwnProbabilities:
    """Probabilities for some of the items, by their numbers."""

    numbers: pd.Index
    probabilities: Tensor

    def outputs_of(self, items: np.ndarray, model_labels: int) -> Outputs:
        """The logits of those of the items that have probabilities."""
        rows = self.numbers.get_indexer(items)
        logits = self.probabilities[rows[rows >= 0]].clamp(min=_LEAST_PROBABILITY).log()
        return Outputs(items[rows >= 0].tolist(), logits.numpy(), model_labels, "yours")


def read_scores(store: Store, data: Data) -> tuple[OwnProbabilities | None, list[str]]:
    """Record what the table says about labelled and pending items, and return what it predicts for the others."""
    classes = store.setup.classes if store.setup.kind == "classification" else []
    table = read_table(data, ["item_id", "loss", *classes])
    numbers = _item_numbers(store, table)
    labelled = np.isin(numbers, store.items_in_state("labelled"))
    pending = np.isin(numbers, store.items_in_state("pending"))
    has_classes = bool(classes) and all(name in table.frame for name in classes)
    has_losses = "loss" in table.frame and "loss" not in classes
    if not has_classes and not has_losses:
        alternative = f", or one for each of {listed(classes)}" if classes else ""
        raise InputError(f"{table.name} needs a column 'loss'{alternative}")
    store.set_fact("by losses", has_losses)
    if has_losses:
        _record_losses(store, table, numbers, labelled)
    if not has_classes:
        return None, []

    values = np.column_stack([to_numbers(table, name)[0] for name in classes])
    filled = ~np.isnan(values).all(1)
    add_up = (values >= 0).all(1) & (np.abs(values.sum(1) - 1) < _SUM_TOLERANCE)
    table.refuse("item_id", filled & ~add_up, "has probabilities that do not add up to 1; apply softmax to logits")
    predictions = OwnProbabilities(pd.Index(numbers[filled]), torch.from_numpy(values[filled]).float())
    only_labelled = labelled[filled].all()
    notes = []
    if not has_losses:
        measuring = labelled if only_labelled else pending
        predictions.outputs_of(numbers[filled & measuring], store.num_labels).keep(store)
        num_labelled = labelled[filled].sum()
        if num_labelled and not only_labelled:
            notes.append(
                f"The probabilities of {num_labelled} labelled items were passed over, since your model has seen them"
            )
    if only_labelled:
        return None, notes
    return predictions, notes


def _item_numbers(store: Store, table: Table) -> np.ndarray:
    known = pd.DataFrame(store.ids_and_numbers(), columns=["id", "number"])
    ids = to_text(table.column("item_id")).fillna("").str.removeprefix("'")
    rows = pd.Index(known["id"].astype(ids.dtype)).get_indexer(ids)
    table.refuse("item_id", rows < 0, "is not an item of this campaign")
    table.refuse("item_id", ids.duplicated().to_numpy(), "is listed twice")
    return known["number"].to_numpy()[rows]


def _record_losses(store: Store, table: Table, numbers: np.ndarray, labelled: np.ndarray) -> None:
    losses, _ = to_numbers(table, "loss")
    given = ~np.isnan(losses)
    table.refuse("loss", given & ~labelled, "is the loss of an item without a label; add the labels first")
    by_item = dict(zip(numbers[given].tolist(), losses[given].tolist(), strict=True))
    store.set_losses(by_item, seen=store.num_labels)
