"""TF-IDF over hashed character n-grams, kept as padded ids and a weight for each."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from torch import Tensor

VOCABULARY_SIZE = 65_536
PADDING = 0
MAX_TOKENS = 256
NGRAM_RANGE = (3, 5)


def hash_ngrams(texts: Sequence[str]) -> Tensor:
    """The ids of each text's first distinct character n-grams, as padded floats of shape (n, `MAX_TOKENS`)."""
    analyse = CountVectorizer(analyzer="char_wb", ngram_range=NGRAM_RANGE).build_analyzer()
    rows = torch.full((len(texts), MAX_TOKENS), float(PADDING))
    for row, text in zip(rows, texts, strict=True):
        hashes = (zlib.crc32(ngram.encode(errors="replace")) for ngram in analyse(text))
        ids = list(dict.fromkeys(1 + value % (VOCABULARY_SIZE - 1) for value in hashes))[:MAX_TOKENS]
        row[: len(ids)] = torch.tensor(ids)
    return rows


@dataclass(frozen=True)
class TfIdf:
    """Inverse document frequencies, shape (vocabulary,)."""

    idf: Tensor

    @classmethod
    def fit(cls, pool_ids: Tensor) -> Self:
        """Learns from ids of shape (n, tokens), each of which appears at most once in a row."""
        counts = torch.bincount(pool_ids.flatten(), minlength=VOCABULARY_SIZE)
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
    return sparse.csr_array(parts, shape=(len(ids), VOCABULARY_SIZE))
