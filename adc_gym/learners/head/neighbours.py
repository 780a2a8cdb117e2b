"""Embeddings smoothed over the unlabelled pool's nearest-neighbour graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.learners.head.chunks import chunks
from adc_gym.learners.head.covariances import principal_directions
from adc_gym.learners.head.products import inner_products
from adc_gym.learners.head.row_index import RowIndex

NUM_NEIGHBOURS = 15
NUM_HOPS = 3
SEARCH_DIMENSIONS = 128
POOL_ITEMS_PER_NEIGHBOUR = 20
SAME_ITEM_COSINE = 0.9999
CHUNK_SIZE = 128
GROUP_SIZE = 16


@dataclass(frozen=True)
class NeighbourGraph:
    """Finds any item's neighbours in the pool. Those of the pool's own items are looked up, not searched again.

    Attributes:
        projection: The leading principal directions, in which the search runs, shape (d, search dimensions).
        points: The pool's unit vectors in that space.
        index: Recognises the pool's items.
        neighbours: Theirs, shape (pool, k).
        diffused: The pool's embeddings after all hops but the last, shape (pool, d).
    """

    projection: Tensor
    points: Tensor
    index: RowIndex
    neighbours: Tensor
    diffused: Tensor

    @classmethod
    def fit(cls, pool: Tensor) -> Self:
        """Builds the graph of centred unit embeddings of shape (n, d)."""
        projection = principal_directions(pool, SEARCH_DIMENSIONS)
        points = F.normalize(pool @ projection)
        count = min(NUM_NEIGHBOURS, len(pool) // POOL_ITEMS_PER_NEIGHBOUR + 1)
        neighbours = _search(points, points, count)
        diffused = pool
        for _ in range(NUM_HOPS - 1):
            diffused = F.normalize(F.embedding_bag(neighbours, diffused, mode="sum"))
        return cls(projection, points, RowIndex.of(pool), neighbours, diffused)

    def find(self, embeddings: Tensor) -> Tensor:
        """The pool rows nearest to each embedding, shape (n, k)."""
        if torch.compiler.is_exporting():  # The look-up only saves time.
            return self._nearest(embeddings)
        rows, is_known = self.index.find(embeddings)
        neighbours = self.neighbours[rows]
        if not is_known.all():
            neighbours[~is_known] = self._nearest(embeddings[~is_known])
        return neighbours

    def _nearest(self, embeddings: Tensor) -> Tensor:
        return _search(F.normalize(embeddings @ self.projection), self.points, self.neighbours.shape[1])

    def smooth(self, embeddings: Tensor, neighbours: Tensor) -> Tensor:
        """Unit vectors halfway between each embedding and its neighbourhood."""
        return F.normalize(embeddings + F.normalize(F.embedding_bag(neighbours, self.diffused, mode="sum")))


def _search(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """Skips a query's own copy, so that the pool's items and new ones are treated alike."""
    found = []
    for rows in chunks(queries.shape[0], CHUNK_SIZE):
        cosines, nearest = largest(inner_products(queries[rows], points), min(count + 1, len(points)))
        is_copy = cosines[:, :1] > SAME_ITEM_COSINE
        found.append(torch.where(is_copy, nearest[:, -count:], nearest[:, :count]))
    return torch.cat(found)


def largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`, found among the `count` groups of columns that have the highest maxima."""
    num_groups = scores.shape[1] // GROUP_SIZE
    if torch.compiler.is_exporting() or num_groups <= count:
        return scores.topk(count)
    num_grouped = GROUP_SIZE * num_groups
    maxima = scores[:, :num_grouped].unflatten(1, (GROUP_SIZE, num_groups)).amax(1)
    groups = torch.from_numpy(np.argpartition(maxima.detach().numpy(), -count)[:, -count:])
    members = groups[:, :, None] + torch.arange(0, num_grouped, num_groups)
    ungrouped = torch.arange(num_grouped, scores.shape[1]).expand(len(scores), -1)
    columns = torch.cat([members.flatten(1), ungrouped], dim=1)
    values, places = scores.gather(1, columns).topk(count)
    return values, columns.gather(1, places)
