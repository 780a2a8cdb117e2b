"""Losses or class probabilities from the user's own trainer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adc_gym.campaign import scoring
from adc_gym.campaign.store import Store
from adc_gym.data.cells import to_numbers, to_text
from adc_gym.data.tables import Data, listed, read_table
from adc_gym.errors import InputError


@dataclass(frozen=True)
class Predictions:
    """Probabilities for some of the items, by their numbers."""

    numbers: pd.Index
    probabilities: Tensor

    def keep(self, store: Store, items: np.ndarray) -> None:
        rows = self.numbers.get_indexer(items)
        logits = self.probabilities[rows[rows >= 0]].clamp(min=1e-9).log()
        scoring.keep_outputs(store, items[rows >= 0], logits, store.num_labels, "yours")


def take_scores(store: Store, data: Data) -> tuple[Predictions | None, list[str]]:
    """Record what the table says about labelled and pending items, and return what it predicts for the others."""
    classes = store.setup.classes if store.setup.kind == "classification" else []
    table = read_table(data, ["item_id", "loss", *classes])
    known = pd.DataFrame(store.rows("SELECT id, number FROM items"), columns=["id", "number"])
    ids = to_text(table.column("item_id")).fillna("").str.removeprefix("'")
    rows = pd.Index(known["id"].astype(ids.dtype)).get_indexer(ids)
    table.refuse("item_id", rows < 0, "is not an item of this campaign")
    table.refuse("item_id", ids.duplicated().to_numpy(), "is listed twice")
    numbers = known["number"].to_numpy()[rows]
    labelled, pending = (
        np.isin(numbers, [item for (item,) in store.rows("SELECT item FROM states WHERE state = ?", state)])
        for state in ("labelled", "pending")
    )
    has_classes = bool(classes) and all(name in table.frame for name in classes)
    notes: list[str] = []
    has_losses = "loss" in table.frame and "loss" not in classes
    store.set_fact("by losses", has_losses)
    if has_losses:
        losses, seen = to_numbers(table, "loss")[0], store.num_labels
        table.refuse(
            "loss", ~np.isnan(losses) & ~labelled, "is the loss of an item without a label; add the labels first"
        )
        given = [
            (int(item), seen, loss) for item, loss in zip(numbers, losses.tolist(), strict=True) if not np.isnan(loss)
        ]
        store.execute_many("REPLACE INTO losses VALUES (?, ?, ?)", given)
    if not has_classes:
        if not has_losses:
            raise InputError(
                f"{table.name} needs a column 'loss'" + f", or one for each of {listed(classes)}" * bool(classes)
            )
        return None, notes
    values = np.column_stack([to_numbers(table, name)[0] for name in classes])
    filled = ~np.isnan(values).all(1)
    fine = ~filled | ((values >= 0).all(1) & (np.abs(values.sum(1) - 1) < 0.05))
    table.refuse("item_id", ~fine, "has probabilities that do not add up to 1; apply softmax to logits")
    predictions = Predictions(pd.Index(numbers[filled]), torch.from_numpy(values[filled]).float())
    numbers, labelled, pending = numbers[filled], labelled[filled], pending[filled]
    if not has_losses:
        predictions.keep(store, numbers[labelled if labelled.all() else pending])
        if labelled.any() and not labelled.all():
            notes.append(
                f"The probabilities of {labelled.sum()} labelled items were passed over, since your model has seen them"
            )
    return None if labelled.all() else predictions, notes
