"""Choosing the next batch: sources by the agent, items by the picker, and their scores before any training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adc_gym.campaign import recording, scoring
from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.allocation import allocate
from adc_gym.campaign.io.read_scores import OwnProbabilities, read_scores
from adc_gym.campaign.items import fetch, labelled
from adc_gym.campaign.status import current_estimates, is_behind
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import keep_outputs
from adc_gym.campaign.training import stored_model
from adc_gym.core.arrivals import shortlist_size
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.core.source_index import PROBE_EVERY, is_probe
from adc_gym.data.tables import Data
from adc_gym.errors import InputError
from adc_gym.learners.saved import TrainedModel
from adc_gym.picking.arrays import pick
from adc_gym.picking.candidates import apply_picker, get_picker


@dataclass(frozen=True)
class Request:
    batch: int
    items: list[int]
    counts: dict[str, int]
    reasons: dict[str, str]
    notes: list[str]


def request(store: Store, count: int, scores: Data | None, device: str | None) -> Request:
    setup = store.setup
    own, notes = (None, []) if scores is None else read_scores(store, scores)
    estimates = _estimates(store, has_new_scores=scores is not None)
    with PrivateRandomness(setup.seed).active():
        allocation = allocate(store, estimates["sources"], count, device)
    notes += _shortfall(store, allocation.amounts, count) + allocation.notes
    if is_behind(store):
        notes.append("The model has not seen the latest labels; adc campaign train catches up")

    model = None if own else stored_model(store, device)
    chooser = _ItemChooser(store, model, own, np.random.default_rng([setup.seed, store.num_batches]))
    with PrivateRandomness(setup.seed).active():
        items, random = chooser.choose(allocation.amounts)
    batch = recording.issue_batch(store, items, random)
    store.delete_outputs(items)
    if own:
        own.keep(store, np.array(items))
        num_missing = int((own.numbers.get_indexer(items) < 0).sum())
        if num_missing:
            notes.append(f"{num_missing} of these items have no probabilities, so they will not measure your model")
    elif model:
        keep_outputs(store, items, model.outputs(fetch(store, items).table), store.fact("model")["labels"], "model")
    names = store.source_names()
    counts = dict(zip(names, allocation.amounts.tolist(), strict=True))
    return Request(batch, items, counts, dict(zip(names, allocation.reasons, strict=True)), notes)


def _estimates(store: Store, *, has_new_scores: bool) -> dict[str, Any]:
    """A request without the user's scores goes back to the campaign's own model, if it has one."""
    if has_new_scores:
        return scoring.refresh(store)
    if store.setup.model != "none" and store.fact("by losses"):
        store.set_fact("by losses", False)
        return scoring.refresh(store)
    return current_estimates(store)


def _shortfall(store: Store, amounts: np.ndarray, count: int) -> list[str]:
    limit = "budget" if (Accounts.of(store).free > amounts).any() else "pool"
    if not amounts.any():
        raise InputError(
            f"the {limit} is used up; release a batch that is out, or add more with adc campaign set or extend"
        )
    if amounts.sum() < count:
        return [f"Only {amounts.sum()} of {count} items, since that uses up the {limit}"]
    return []


@dataclass(frozen=True)
class _ItemChooser:
    store: Store
    model: TrainedModel | None
    own: OwnProbabilities | None
    rng: np.random.Generator

    def choose(self, amounts: np.ndarray) -> tuple[list[int], list[bool]]:
        """The items, and whether each was drawn at random."""
        taken = np.array(self.store.taken_items())
        items: list[int] = []
        random: list[bool] = []
        for source in np.flatnonzero(amounts).tolist():
            free = np.setdiff1d(self.store.items_of_source(source), taken)
            drawn, picked = self._from_source(free, int(amounts[source]))
            items += drawn + picked
            random += [True] * len(drawn) + [False] * len(picked)
        return items, random

    def _from_source(self, free: np.ndarray, count: int) -> tuple[list[int], list[int]]:
        """Those drawn at random and those picked. The picker never sees a probe, so the probes stay a fair sample."""
        if self.store.setup.picker == "random" or not (self.model or self.own):
            return self.rng.choice(free, count, replace=False).tolist(), []
        probes = self.rng.permutation(free[is_probe(free)])
        others = self.rng.permutation(free[~is_probe(free)])
        drawn = probes[: -(-count // PROBE_EVERY)]
        wanted = count - len(drawn)
        picked = self._pick(others, wanted)
        spare = self.rng.permutation(np.setdiff1d(free, np.append(drawn, picked)))[: wanted - len(picked)]
        return drawn.tolist(), [*picked.tolist(), *spare.tolist()]

    def _pick(self, items: np.ndarray, count: int) -> np.ndarray:
        store = self.store
        picker = store.setup.picker
        if self.own:
            rows = self.own.numbers.get_indexer(items)
            return pick(picker, count, probabilities=self.own.probabilities[rows[rows >= 0]], ids=items[rows >= 0])
        offered = items[: shortlist_size(count)]
        if not self.model or not len(offered):
            return items[:0]
        candidates = self.model.candidates(
            fetch(store, offered.tolist()).table, lambda: fetch(store, labelled(store)[0]).table
        )
        return offered[apply_picker(get_picker(picker), candidates, count, self.rng)]
