"""Embeddings smoothed over the unlabelled pool's nearest-neighbour graph."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.learners.head.chunks import chunks

NUM_NEIGHBOURS = 15
NUM_HOPS = 3
SEARCH_DIMENSIONS = 128
POOL_ITEMS_PER_NEIGHBOUR = 20
SAME_ITEM_COSINE = 0.9999
CHUNK_SIZE = 256


@dataclass(frozen=True)
class NeighbourGraph:
    """Finds any item's neighbours in the pool. Those of the pool's own items are looked up, not searched again.

    Attributes:
        projection: The leading principal directions, in which the search runs, shape (d, search dimensions).
        points: The pool's unit vectors in that space.
        keys: The sorted fingerprints of the pool's items.
        neighbours: The neighbours that belong to each key, shape (pool, k).
        diffused: The pool's embeddings after all hops but the last, shape (pool, d).
    """

    projection: Tensor
    points: Tensor
    keys: Tensor
    neighbours: Tensor
    diffused: Tensor

    @classmethod
    def fit(cls, pool: Tensor) -> Self:
        """Builds the graph of centred unit embeddings of shape (n, d)."""
        projection = torch.linalg.eigh((pool.T @ pool).double()).eigenvectors[:, -SEARCH_DIMENSIONS:].float()
        points = F.normalize(pool @ projection)
        count = min(NUM_NEIGHBOURS, len(pool) // POOL_ITEMS_PER_NEIGHBOUR + 1)
        neighbours = _search(points, points, count)
        diffused = pool
        for _ in range(NUM_HOPS - 1):
            diffused = F.normalize(F.embedding_bag(neighbours, diffused))
        keys = _fingerprint(pool).sort()
        return cls(projection, points, keys.values, neighbours[keys.indices], diffused)

    def find(self, embeddings: Tensor) -> Tensor:
        """The pool rows nearest to each embedding, shape (n, k)."""
        if torch.compiler.is_exporting():  # The look-up only saves time.
            return self._nearest(embeddings)
        keys = _fingerprint(embeddings)
        rows = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        neighbours = self.neighbours[rows]
        is_new = self.keys[rows] != keys
        if is_new.any():
            neighbours[is_new] = self._nearest(embeddings[is_new])
        return neighbours

    def _nearest(self, embeddings: Tensor) -> Tensor:
        return _search(F.normalize(embeddings @ self.projection), self.points, self.neighbours.shape[1])

    def smooth(self, embeddings: Tensor, neighbours: Tensor) -> Tensor:
        """Unit vectors halfway between each embedding and its neighbourhood."""
        return F.normalize(embeddings + F.normalize(F.embedding_bag(neighbours, self.diffused)))


def _search(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """Skips a query's own copy, so that the pool's items and new ones are treated alike."""
    found = []
    for rows in chunks(queries.shape[0], CHUNK_SIZE):
        nearest = (queries[rows] @ points.T).topk(min(count + 1, len(points)))
        is_copy = nearest.values[:, :1] > SAME_ITEM_COSINE
        found.append(torch.where(is_copy, nearest.indices[:, -count:], nearest.indices[:, :count]))
    return torch.cat(found)


def _fingerprint(rows: Tensor) -> Tensor:
    """A 64-bit hash of each row's bits, in wrapping integer arithmetic."""
    multipliers = torch.randint(2**62, (rows.shape[1],), generator=torch.Generator().manual_seed(0))
    return (rows.contiguous().view(torch.int32) * multipliers).sum(1)
