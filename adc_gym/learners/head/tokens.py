"""TF-IDF over hashed character n-grams, kept as padded ids and a weight for each."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from adc_gym.data.tokens import NUM_BUCKETS

PADDING = 0


@dataclass(frozen=True)
class TfIdf:
    """Inverse document frequencies, shape (vocabulary,)."""

    idf: Tensor

    @classmethod
    def fit(cls, pool_ids: Tensor) -> Self:
        """Learns from ids of shape (n, tokens), each of which appears at most once in a row."""
        counts = torch.bincount(pool_ids.flatten(), minlength=NUM_BUCKETS)
        idf = ((1 + len(pool_ids)) / (1 + counts)).log().clamp(min=0) + 1
        idf[PADDING] = 0
        return cls(idf)

    def __call__(self, ids: Tensor) -> Tensor:
        """The weight of each id. A row has unit length."""
        return F.normalize(self.idf[ids])


def token_similarity(ids: Tensor, weights: Tensor, other_ids: Tensor, other_weights: Tensor) -> Tensor:
    """The cosines between two sets of texts, shape (n, m)."""
    return torch.from_numpy((_to_sparse(ids, weights) @ _to_sparse(other_ids, other_weights).T).toarray())


def sum_by_token(ids: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    """The texts' transposed matrix times values of shape (n, outputs); shape (vocabulary, outputs)."""
    return torch.from_numpy(_to_sparse(ids, weights).T @ values.numpy())


def sum_by_text(ids: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    """The texts' matrix times values of shape (vocabulary, outputs); shape (n, outputs)."""
    return F.embedding_bag(ids, values, per_sample_weights=weights, mode="sum")


def _to_sparse(ids: Tensor, weights: Tensor) -> sparse.csr_array:
    present = ids != PADDING
    starts = F.pad(present.sum(1).cumsum(0), (1, 0))
    parts = (weights[present].numpy(), ids[present].numpy(), starts.numpy())
    return sparse.csr_array(parts, shape=(len(ids), NUM_BUCKETS))
