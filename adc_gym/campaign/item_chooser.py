"""Choosing the items of a batch within each source: some at random, and the rest by the picker."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adc_gym.campaign.io.read_scores import OwnProbabilities
from adc_gym.campaign.items import at_hand, fetch, labelled
from adc_gym.campaign.store import Store
from adc_gym.core.arrivals import shortlist_size
from adc_gym.core.source_index import PROBE_EVERY, is_probe
from adc_gym.data.split import as_tensor
from adc_gym.learners.base import Predictor
from adc_gym.learners.reading import Embedder, ModelCandidates
from adc_gym.picking.arrays import pick
from adc_gym.picking.candidates import apply_picker, get_picker

_LEAST_CANDIDATES_PER_ITEM = 4


class _Offer(NamedTuple):
    """One source's part of a batch: the items `drawn` at random, and `num_wanted` more.

    Those are picked from the `candidates`, and taken from `spare` if the candidates are too few.
    """

    drawn: np.ndarray
    candidates: np.ndarray
    num_wanted: int
    spare: np.ndarray


@dataclass(frozen=True)
class ItemChooser:
    """The picker reads the user's `own` probabilities or the `predictor`. Without either, all items are drawn.

    Attributes:
        window: How many of each source's free items the predictor may look at.
    """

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
