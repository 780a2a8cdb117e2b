"""A backbone's features by id, computed once per item and only when asked for."""

import hashlib
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from adc_gym.data.backbones import Backbone, Network
from adc_gym.data.feature_cache import FeatureCache

_SAVE_EVERY_SECONDS = 1.0  # The most work that a kill loses.
_BAR_AFTER_SECONDS = 3.0
_ROWS_PER_LOOKUP = 256
_KEY_BYTES = 16


def feature_width(backbone: Backbone) -> int:
    """The number of features per item. The model is loaded only if the cache has never seen it."""
    return _width(backbone, FeatureCache(backbone.name, backbone.identity))


def _width(backbone: Backbone, cache: FeatureCache) -> int:
    width = cache.width()
    if width is None:
        width = backbone.load().width
        cache.set_width(width)
    return width


class FeatureRows:
    """Gives features of shape (len(ids), width).

    A row is looked for in a sparse temporary file, which joblib shares with worker processes, then in
    the disk cache, and only then computed. An item always goes through the model in a batch of one fixed
    shape, and the cache keeps the first result, so its features do not depend on which run asked first.

    Args:
        items: What the backbone reads: images or texts, by row.
        keep: Whether new features are added to the disk cache.
    """

    def __init__(self, backbone: Backbone, items: Any, *, keep: bool = True) -> None:
        self._adds_to_cache = keep
        self._backbone = backbone
        self._items = items
        self._cache = FeatureCache(backbone.name, backbone.identity, backbone.stored_as)
        self._arithmetic = f"{torch.device(backbone.device).type} {backbone.dtype} ".encode()
        self._is_open = False

    def _open(self) -> None:
        """Not before the first row is wanted: a task that ends up with a network of its own needs no backbone."""
        width = _width(self._backbone, self._cache)
        folder = tempfile.mkdtemp(prefix="adc-gym-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._is_open = True
        num_rows = max(len(self._items), 1)
        self._features = np.memmap(Path(folder, "features"), self._backbone.stored_as, "w+", shape=(num_rows, width))
        self._filled = np.memmap(Path(folder, "filled"), np.bool_, "w+", shape=(num_rows,))

    def __deepcopy__(self, memo: dict[int, Any]) -> "FeatureRows":
        """What a row holds never changes, so copies can share it."""
        return self

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        if not self._is_open:
            self._open()
        missing = np.unique(ids[~self._filled[ids]])
        if len(missing):
            self._fill(missing)
        return np.asarray(self._features[ids])

    def _fill(self, rows: np.ndarray) -> None:
        owners: dict[bytes, list[int]] = {}  # The rows that hold each content.
        for row in rows.tolist():
            content = self._backbone.content(self._items, row)
            key = hashlib.sha256(self._arithmetic + content).digest()[:_KEY_BYTES]
            owners.setdefault(key, []).append(row)
        keys = list(owners)
        for start in range(0, len(keys), _ROWS_PER_LOOKUP):
            self._keep(self._cache.get(keys[start : start + _ROWS_PER_LOOKUP]), owners)
        new_keys = {each[0]: key for key, each in owners.items() if not self._filled[each].all()}
        if new_keys:
            self._compute(new_keys, owners)

    def _compute(self, keys: dict[int, bytes], owners: dict[bytes, list[int]]) -> None:
        """Run the model on the rows in `keys`, saving as it goes."""
        network = self._backbone.load()
        unsaved: dict[bytes, np.ndarray] = {}
        saved_at = time.monotonic()
        bar = tqdm(total=len(keys), desc="Encoding", unit="item", delay=_BAR_AFTER_SECONDS, leave=False, disable=None)
        with bar, torch.no_grad(), torch.autocast(torch.device(self._backbone.device).type, enabled=False):
            for batch, batch_size in self._batches(network, np.array(list(keys))):
                wanted = [row for row in batch.tolist() if not self._filled[owners[keys[row]]].all()]
                if wanted:
                    features = network.embed(self._items, np.array(wanted), batch_size)
                    unsaved.update(zip([keys[row] for row in wanted], features, strict=True))
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    self._save(unsaved, owners)
                    unsaved = {}
                    saved_at = time.monotonic()
                bar.update(len(batch))
        self._save(unsaved, owners)

    def _save(self, vectors: dict[bytes, np.ndarray], owners: dict[bytes, list[int]]) -> None:
        self._keep(self._cache.add(vectors) if self._adds_to_cache else vectors, owners)

    def _batches(self, network: Network, rows: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """In an order of this process's own, so that workers that need the same rows share the work."""
        batches = []
        for group, batch_size in network.group(self._items, rows):
            for start in range(0, len(group), batch_size):
                batches.append((group[start : start + batch_size], batch_size))
        for index in np.random.default_rng(os.getpid()).permutation(len(batches)):
            yield batches[index]

    def _keep(self, vectors: dict[bytes, np.ndarray], owners: dict[bytes, list[int]]) -> None:
        rows = [row for key in vectors for row in owners[key]]
        if rows:
            self._features[rows] = [vector for key, vector in vectors.items() for _ in owners[key]]
            self._filled[rows] = True  # Last, since other processes read a row as soon as this is set.
