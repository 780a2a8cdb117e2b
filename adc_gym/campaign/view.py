"""The view of a campaign, for agents that need more than the observation. Nothing is read until one asks."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from adc_gym.campaign.items import fetch
from adc_gym.campaign.store import Store
from adc_gym.campaign.training import QUICK_SHARE, TrainingJob
from adc_gym.core.collection import Items
from adc_gym.core.ledger import Ledger
from adc_gym.core.state import Stateful
from adc_gym.data.encoders import encoder_from_json
from adc_gym.data.split import as_tensor
from adc_gym.learners.reading import Embedder
from adc_gym.learners.trainer import brief_updates, trial


class CampaignView(Stateful):
    """`adc_gym.agents.View` while a batch is being split over the sources. It has no state of its own.

    A source's items are taken to arrive in this order: those with labels, those still out, and a sample of the rest.
    """

    def __init__(self, store: Store, ledger: Ledger, purchase_size: int, device: str | None) -> None:
        self._store = store
        self._ledger = ledger
        self._purchase_size = purchase_size
        self._device = device
        self._orders: dict[int, np.ndarray] = {}

    def collected(self, source: int, first: int = 0) -> Items:
        if not self._job.numbers:
            return torch.empty(0), torch.empty(0)
        pool = self._job.task.pool
        rows = np.flatnonzero(pool.sources[: len(self._job.numbers)] == source)[first:]
        count = len(rows)
        rows = rows if count else np.arange(1)  # An item gives even an empty batch its shape.
        device = self._job.training.device
        return pool.take_inputs(rows)[:count].to(device), pool.take_labels(rows)[:count].to(device)

    def bought_inputs(self, source: int, first: int = 0) -> Tensor:
        return self._inputs(self._order(source)[first : self._ledger.counts[0, source]])

    def upcoming(self, source: int) -> Tensor:
        first = self._ledger.counts[0, source]
        return self._inputs(self._order(source)[first : first + self._purchase_size])

    def embedder(self) -> Embedder:
        """From a quick model of the labels so far, since the stored one may be behind."""
        return Embedder(self._job.fit(np.arange(len(self._job.numbers)), QUICK_SHARE).snapshot())

    def trial(self, train: Items, check: Items, seed: int) -> np.ndarray:
        return trial(self._job.recipe, train, check, brief_updates(self._job.training.updates), seed)

    @cached_property
    def _job(self) -> TrainingJob:
        return TrainingJob.read(self._store, self._device)

    def _order(self, source: int) -> np.ndarray:
        if source not in self._orders:
            own = self._store.items_of_source(source)  # They were shuffled when they were numbered.
            parts = [
                np.intersect1d(own, self._store.items_in_state("labelled")),
                np.intersect1d(own, self._store.items_in_state("pending")),
                np.setdiff1d(own, self._store.taken_items()),
            ]
            self._orders[source] = np.concatenate(parts).astype(np.int64)
        return self._orders[source]

    def _inputs(self, numbers: np.ndarray) -> Tensor:
        if not len(numbers):
            return torch.empty(0)
        encoder = encoder_from_json(self._store.setup.encoder)
        rows = encoder.encode(fetch(self._store, numbers.tolist()).table, self._device)
        return as_tensor(rows[np.arange(len(numbers))]).to(self._job.training.device)
