"""Losses or class probabilities from the user's own trainer."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adc_gym.campaign.histories import as_point, keep_scores
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import label_rows, objective_of, own_loss_objective
from adc_gym.campaign.stored_outputs import Outputs
from adc_gym.data.cells import to_numbers, to_text
from adc_gym.data.table_files import read_table
from adc_gym.data.tables import Data, Table, listed
from adc_gym.errors import InputError
from adc_gym.estimates.intervals import score_on_tests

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
    """Record what the table says about labelled, pending and test items.

    Returns:
        The probabilities to pick by, if it has any for unlabelled items, and what to tell the user.
    """
    classes = store.setup.classes if store.setup.kind == "classification" else []
    table = read_table(data, ["item_id", "loss", *classes])
    numbers = _item_numbers(store, table)
    has_classes = bool(classes) and all(name in table.frame for name in classes)
    has_losses = "loss" in table.frame and "loss" not in classes
    if not has_classes and not has_losses:
        alternative = f", or one for each of {listed(classes)}" if classes else ""
        raise InputError(f"{table.name} needs a column 'loss'{alternative}")
    store.set_fact("by losses", has_losses)
    is_test = np.isin(numbers, store.test_items())
    is_labelled = np.isin(numbers, store.items_in_state("labelled"))
    notes = _record_losses(store, table, numbers, is_labelled, is_test) if has_losses else []
    if not has_classes:
        return None, notes

    probabilities, is_filled = _probabilities(table, classes)
    predictions = OwnProbabilities(pd.Index(numbers[is_filled]), probabilities[is_filled])
    only_labelled = (is_labelled | is_test)[is_filled].all()
    if not has_losses:
        is_measuring = is_labelled if only_labelled else np.isin(numbers, store.items_in_state("pending"))
        predictions.outputs_of(numbers[is_measuring], store.num_labels).keep(store)
        tested = predictions.outputs_of(numbers[is_test], store.num_labels)
        notes += _score_tests(store, np.array(tested.items), torch.from_numpy(tested.rows))
        num_labelled = is_labelled[is_filled].sum()
        if num_labelled and not only_labelled:
            notes.append(
                f"The probabilities of {num_labelled} labelled items were passed over, since your model has seen them"
            )
    return None if only_labelled else predictions, notes


def _probabilities(table: Table, classes: list[str]) -> tuple[Tensor, np.ndarray]:
    """Those of each row, and whether it has any."""
    values = np.column_stack([to_numbers(table, name)[0] for name in classes])
    is_filled = ~np.isnan(values).all(1)
    add_up = (values >= 0).all(1) & (np.abs(values.sum(1) - 1) < _SUM_TOLERANCE)
    table.refuse("item_id", is_filled & ~add_up, "has probabilities that do not add up to 1; apply softmax to logits")
    return torch.from_numpy(values).float(), is_filled


def _item_numbers(store: Store, table: Table) -> np.ndarray:
    known = pd.DataFrame(store.ids_and_numbers(), columns=["id", "number"])
    ids = to_text(table.column("item_id")).fillna("").str.removeprefix("'")
    rows = pd.Index(known["id"].astype(ids.dtype)).get_indexer(ids)
    table.refuse("item_id", rows < 0, "is not an item of this campaign")
    table.refuse("item_id", ids.duplicated().to_numpy(), "is listed twice")
    return known["number"].to_numpy()[rows]


def _record_losses(
    store: Store, table: Table, numbers: np.ndarray, is_labelled: np.ndarray, is_test: np.ndarray
) -> list[str]:
    losses, _ = to_numbers(table, "loss")
    is_given = ~np.isnan(losses)
    has_label = is_labelled | is_test
    table.refuse("loss", is_given & ~has_label, "is the loss of an item without a label; add the labels first")
    rows = is_given & is_labelled
    store.set_losses(dict(zip(numbers[rows].tolist(), losses[rows].tolist(), strict=True)), seen=store.num_labels)
    rows = is_given & is_test
    return _score_tests(store, numbers[rows], torch.from_numpy(losses[rows]))


def _score_tests(store: Store, items: np.ndarray, outputs: Tensor) -> list[str]:
    """Keep each source's score on these test items. `outputs` are logits, or else losses."""
    setup = store.setup
    known = dict(store.test_labels())
    is_used = np.isin(items, list(known))
    items = items[is_used]
    outputs = outputs[torch.from_numpy(is_used)]
    if not len(items):
        return []
    if setup.model != "none":
        return ["The test items were passed over, since they measure the campaign's own model; see --model none"]
    if store.fact("by losses"):
        objective = own_loss_objective(outputs)
        labels = outputs
    else:
        objective = objective_of(setup)
        labels = torch.from_numpy(label_rows(setup, [json.loads(known[item]) for item in items.tolist()]))
    sources = store.sources_of(items)
    scores = [
        score_on_tests(objective, outputs[sources == each], labels[sources == each])
        for each in range(store.num_sources)
    ]
    keep_scores(store, setup, [as_point(score, store.num_labels, "test") for score in scores], estimates=[])
    return [f"Measured your model on {len(items):,} test items"]
