"""Choosing the next batch: sources by the agent, items by the picker, and their scores before any training."""

from dataclasses import dataclass

import numpy as np
import torch

from adc_gym.arrivals import shortlist_size
from adc_gym.campaign import recording, scoring
from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.allocation import allocate, reasons
from adc_gym.campaign.io.read_scores import Predictions, read_scores
from adc_gym.campaign.items import fetch, labelled
from adc_gym.campaign.status import current_estimates, is_behind
from adc_gym.campaign.store import Store
from adc_gym.campaign.training import stored_model
from adc_gym.data.tables import Data
from adc_gym.errors import InputError
from adc_gym.learning.devices import PrivateRandomness
from adc_gym.learning.shelves import PROBE_EVERY, is_probe
from adc_gym.pickers._candidates import apply_picker, get_picker, pick
from adc_gym.trained import TrainedModel


@dataclass(frozen=True)
class Request:
    batch: int
    items: list[int]
    counts: dict[str, int]
    reasons: dict[str, str]
    notes: list[str]


def request(store: Store, count: int, scores: Data | None, device: str | None) -> Request:
    setup, accounts = store.setup, Accounts.of(store)
    predictions, notes = (None, []) if scores is None else read_scores(store, scores)
    if resumed := scores is None and setup.model != "none" and store.fact("by losses"):
        store.set_fact("by losses", False)
    estimates = (scoring.refresh(store) if resumed or scores is not None else current_estimates(store))["sources"]
    rng = np.random.default_rng([setup.seed, store.num_batches])
    amounts = allocate(setup.agent, accounts, estimates, count, rng)
    limit = "budget" if (accounts.free > amounts).any() else "pool"
    if not amounts.any():
        raise InputError(
            f"the {limit} is used up; release a batch that is out, or add more with adc campaign set or extend"
        )
    notes += [f"Only {amounts.sum()} of {count} items, since that uses up the {limit}"] * bool(amounts.sum() < count)
    notes += ["The model has not seen the latest labels; adc campaign train catches up"] * is_behind(store)

    model = None if predictions else stored_model(store, device)
    chooser = _Chooser(store, model, predictions, rng)
    taken = np.array(store.taken_items())
    items: list[int] = []
    random: list[bool] = []
    with PrivateRandomness(setup.seed, torch.device("cpu")).active():
        for source in np.flatnonzero(amounts).tolist():
            own = store.items_of_source(source)
            drawn, picked = chooser.choose(np.setdiff1d(own, taken), int(amounts[source]))
            items, random = items + drawn + picked, random + [True] * len(drawn) + [False] * len(picked)
    batch = recording.issue_batch(store, items, random)
    store.delete_outputs(items)
    if predictions:
        predictions.keep(store, np.array(items))
        if missing := int((predictions.numbers.get_indexer(items) < 0).sum()):
            notes.append(f"{missing} of these items have no probabilities, so they will not measure your model")
    elif model:
        scoring.keep_outputs(
            store, items, model.outputs(fetch(store, items).table), store.fact("model")["labels"], "model"
        )
    said = reasons(setup.agent, accounts, estimates, amounts)
    counts = dict(zip(accounts.names, amounts.tolist(), strict=True))
    return Request(batch, items, counts, dict(zip(accounts.names, said, strict=True)), notes)


@dataclass(frozen=True)
class _Chooser:
    store: Store
    model: TrainedModel | None
    predictions: Predictions | None
    rng: np.random.Generator

    def choose(self, free: np.ndarray, count: int) -> tuple[list[int], list[int]]:
        """Those drawn at random and those picked. The picker never sees a probe, so the probes stay a fair sample."""
        picker = self.store.setup.picker
        if picker == "random" or not (self.model or self.predictions):
            return self.rng.choice(free, count, replace=False).tolist(), []
        probes, others = (self.rng.permutation(free[is_probe(free) == wanted]) for wanted in (True, False))
        drawn = probes[: -(-count // PROBE_EVERY)]
        wanted = count - len(drawn)
        if self.predictions:
            rows = self.predictions.numbers.get_indexer(others)
            picked = pick(
                picker, wanted, probabilities=self.predictions.probabilities[rows[rows >= 0]], ids=others[rows >= 0]
            )
        elif self.model and len(offered := others[: shortlist_size(wanted)]):
            store = self.store
            candidates = self.model.candidates(
                fetch(store, offered.tolist()).table, lambda: fetch(store, labelled(store)[0]).table
            )
            picked = offered[apply_picker(get_picker(picker), candidates, wanted, self.rng)]
        else:
            picked = others[:0]
        spare = self.rng.permutation(np.setdiff1d(free, np.append(drawn, picked)))[: wanted - len(picked)]
        return drawn.tolist(), [*picked.tolist(), *spare.tolist()]
