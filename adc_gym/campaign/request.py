"""Choosing the next batch: sources by the agent, items by the picker, and their scores before any training."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adc_gym.campaign import recording, scoring
from adc_gym.campaign.accounts import Accounts
from adc_gym.campaign.allocation import allocate
from adc_gym.campaign.io.read_scores import OwnProbabilities, read_scores
from adc_gym.campaign.items import at_hand, fetch, labelled
from adc_gym.campaign.status import current_estimates, is_behind
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import keep_outputs
from adc_gym.campaign.training import TrainingJob, pool_window, stored_model
from adc_gym.core.arrivals import shortlist_size
from adc_gym.core.devices import CPU
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.core.source_index import PROBE_EVERY, is_probe
from adc_gym.data.encoders import encoder_from_json
from adc_gym.data.split import as_tensor
from adc_gym.data.tables import Data
from adc_gym.errors import InputError
from adc_gym.learners.base import Predictor
from adc_gym.learners.reading import Embedder, ModelCandidates
from adc_gym.learners.trainer import learner_class, start_learner
from adc_gym.picking.arrays import pick
from adc_gym.picking.candidates import apply_picker, get_picker

_LEAST_CANDIDATES_PER_ITEM = 4


@dataclass(frozen=True)
class Request:
    batch: int
    items: list[int]
    counts: dict[str, int]
    reasons: dict[str, str]
    notes: list[str]


def request(
    store: Store, count: int, num_rechecks: int, scores: Data | None, device: str | None, *, suggest: bool
) -> Request:
    """Start a batch of `count` new items and `num_rechecks` labelled ones."""
    made = _new_items(store, count, scores, device, suggest) if count else _no_new_items(store, scores)
    if not num_rechecks:
        return made
    rechecks = _doubtful(store, num_rechecks)
    if not rechecks and not count:
        raise InputError("there is no label to re-check: the model has judged none that is not confirmed or out")
    recording.issue_rechecks(store, rechecks, made.batch)
    note = f"{len(rechecks)} labelled items go out again to be re-checked, without their labels"
    return replace(made, items=made.items + rechecks, notes=[*made.notes, note])


def _doubtful(store: Store, count: int) -> list[int]:
    from adc_gym.campaign.recheck import doubtful_items

    out = store.rechecks("pending")
    return [int(item) for item in doubtful_items(store, count + len(out)) if item not in out][:count]


def _no_new_items(store: Store, scores: Data | None) -> Request:
    notes = []
    if scores is not None:
        notes = read_scores(store, scores)[1]
        scoring.refresh(store)
    counts = dict.fromkeys(store.source_names(), 0)
    return Request(store.insert_batch([], []), [], counts, dict.fromkeys(counts, "no new items asked for"), notes)


def _new_items(store: Store, count: int, scores: Data | None, device: str | None, suggest: bool) -> Request:
    setup = store.setup
    own, notes = (None, []) if scores is None else read_scores(store, scores)
    estimates = _estimates(store, has_new_scores=scores is not None)
    with PrivateRandomness(setup.seed).active():
        allocation = allocate(store, estimates, count, device)
    notes += _shortfall(store, allocation.amounts, count) + allocation.notes
    if is_behind(store):
        notes.append("The model has not seen the latest labels; adc campaign train catches up")

    model = None if own else stored_model(store, device)
    with PrivateRandomness(setup.seed, model.predictor.device if model else CPU).active():
        predictor = model.predictor if model else _unlabelled_model(store, count, device)
        # A stored model takes the inputs that it was trained on, though the campaign may have more categories now.
        encoder = model.encoder if model else encoder_from_json(setup.encoder)
        rng = np.random.default_rng([setup.seed, store.num_batches])
        has_suggestions = suggest and bool(own or model)
        window = pool_window(store, count)
        chooser = _ItemChooser(store, None if own else predictor, encoder, own, window, rng, has_suggestions)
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


def _unlabelled_model(store: Store, count: int, device: str | None) -> Predictor | None:
    """The head can tell typical items from odd ones before it has a label."""
    setup = store.setup
    if setup.picker == "random" or store.num_labels or setup.model in (None, "none") or setup.kind == "detection":
        return None
    job = TrainingJob.read(store, device, count)
    if not learner_class(job.task.model).starts_without_labels:
        return None
    return start_learner(job.recipe, job.collect(np.arange(0)), job.training.updates, setup.seed)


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


class _Offer(NamedTuple):
    """One source's part of a batch: the items `drawn` at random, and `num_wanted` more.

    Those are picked from the `candidates`, and taken from `spare` if the candidates are too few.
    """

    drawn: np.ndarray
    candidates: np.ndarray
    num_wanted: int
    spare: np.ndarray


@dataclass(frozen=True)
class _ItemChooser:
    store: Store
    predictor: Predictor | None
    encoder: Any
    own: OwnProbabilities | None
    window: int
    rng: np.random.Generator
    has_suggestions: bool

    def choose(self, amounts: np.ndarray) -> tuple[list[int], list[bool]]:
        """The items, and whether each was drawn at random."""
        taken = np.array(self.store.taken_items())
        offers = [
            self._offer(np.setdiff1d(self.store.items_of_source(source), taken), int(amounts[source]))
            for source in np.flatnonzero(amounts).tolist()
        ]
        offered = pd.Index(np.concatenate([offer.candidates for offer in offers]))
        # Encoding has a fixed cost, so the candidates of all sources go through it together.
        rows = self._encode(offered.tolist()) if self.predictor and len(offered) else None
        items: list[int] = []
        random: list[bool] = []
        for offer in offers:
            picked = self._pick(offer, rows, offered.get_indexer(offer.candidates))
            spare = offer.spare[~np.isin(offer.spare, picked)][: offer.num_wanted - len(picked)]
            items += [*offer.drawn.tolist(), *picked.tolist(), *spare.tolist()]
            random += [True] * len(offer.drawn) + [False] * offer.num_wanted
        return items, random

    def _offer(self, free: np.ndarray, count: int) -> _Offer:
        """The picker never sees a probe, so the probes stay a fair sample."""
        num_probes = -(-count // PROBE_EVERY)
        if self.store.setup.picker == "random" or not (self.predictor or self.own):
            items = self.rng.choice(free, count, replace=False)
            num_drawn = num_probes if self.has_suggestions else count  # A suggested label cannot measure the model.
            return _Offer(items[:num_drawn], items[:0], count - num_drawn, items[num_drawn:])
        if not self.own:  # Items are numbered at random, so these are a fair sample, and mostly encoded already.
            free = free[: max(self.window, _LEAST_CANDIDATES_PER_ITEM * count)]
        drawn = self.rng.permutation(free[is_probe(free)])[:num_probes]
        candidates = self.rng.permutation(free[~is_probe(free)])
        num_wanted = count - len(drawn)
        if not self.own:
            candidates = np.array(at_hand(self.store, candidates[: shortlist_size(num_wanted)].tolist()), np.int64)
        return _Offer(drawn, candidates, num_wanted, self.rng.permutation(np.setdiff1d(free, drawn)))

    def _pick(self, offer: _Offer, rows: Any, places: np.ndarray) -> np.ndarray:
        """The inputs of the offer's candidates are at `places` in `rows`."""
        picker = self.store.setup.picker
        items = offer.candidates
        if self.own and len(items):
            known = self.own.numbers.get_indexer(items)
            probabilities = self.own.probabilities[known[known >= 0]]
            return pick(picker, offer.num_wanted, probabilities=probabilities, ids=items[known >= 0])
        if self.predictor is None or not len(items):
            return items[:0]
        candidates = ModelCandidates(
            self.predictor,
            lambda chunk: as_tensor(rows[chunk]),
            places,
            lambda: self._taken_inputs,
            lambda: self._taken_features,
        )
        return items[apply_picker(get_picker(picker), candidates, offer.num_wanted, self.rng)]

    @cached_property
    def _taken_inputs(self) -> Tensor:
        """Of the items that have labels or soon will."""
        numbers = at_hand(self.store, labelled(self.store)[0] + self.store.items_in_state("pending"))
        return as_tensor(self._encode(numbers)[np.arange(len(numbers))]) if numbers else torch.zeros(0)

    @cached_property
    def _taken_features(self) -> Tensor:
        """The same for every source, so they are computed once."""
        assert self.predictor is not None
        if not len(self._taken_inputs):
            return self._taken_inputs
        return Embedder(self.predictor)(self._taken_inputs.to(self.predictor.device))

    def _encode(self, numbers: list[int]) -> Any:
        assert self.predictor is not None
        return self.encoder.encode(fetch(self.store, numbers).table, str(self.predictor.device))
