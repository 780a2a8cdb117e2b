"""From flat inputs to the views that the head learns on. Everything here comes from the unlabelled pool."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.data.layout import Layout
from adc_gym.learners.head.neighbours import NeighbourGraph
from adc_gym.learners.head.sources import SourceClassifier
from adc_gym.learners.head.tables import QuantileTransform
from adc_gym.learners.head.tokens import TfIdf


class Views(NamedTuple):
    """Several descriptions of the same n items. A view whose block is empty has no columns.

    Attributes:
        table: The table as given.
        quantiles: The table with normally distributed columns.
        embeddings: Centred unit embeddings.
        smoothed: The same, moved towards their neighbours in the pool.
        centred: The smoothed ones less the mean of their source, of unit length.
        token_ids: Padded n-gram ids.
        token_weights: Their TF-IDF weights.
        sources: The probability of each source, guessed from the input.
    """

    table: Tensor
    quantiles: Tensor
    embeddings: Tensor
    smoothed: Tensor
    centred: Tensor
    token_ids: Tensor
    token_weights: Tensor
    sources: Tensor

    def table_and_sources(self) -> Tensor:
        return torch.cat([self.table, self.sources], dim=1)

    def in_bfloat16(self) -> "Views":
        """The kernel of these is twice as quick to compute, and right to about three digits."""
        return self._replace(embeddings=self.embeddings.bfloat16(), centred=self.centred.bfloat16())

    def take(self, rows: Tensor | slice) -> "Views":
        """`rows` are numbers, and not a mask."""
        if isinstance(rows, slice):
            return Views(*(view[rows] for view in self))
        return Views(*(view.index_select(0, rows) for view in self))


@dataclass(frozen=True)
class Preprocessor:
    """Computes an item's views from its input alone. A part is None if its block is empty."""

    layout: Layout
    quantiles: QuantileTransform | None
    embedding_mean: Tensor
    graph: NeighbourGraph | None
    tf_idf: TfIdf | None
    source_classifier: SourceClassifier
    source_means: Tensor

    @classmethod
    def fit(cls, layout: Layout, pool_inputs: Tensor, pool_sources: Tensor) -> tuple[Self, Views]:
        """Learns from the pool, whose sources count from 0 with no gaps. It gives the pool's views too."""
        table, embeddings, token_ids = _split(layout, pool_inputs)
        embedding_mean = embeddings.mean(0)
        embeddings = F.normalize(embeddings - embedding_mean)
        quantiles = QuantileTransform.fit(table) if layout.num_table else None
        graph = NeighbourGraph.fit(embeddings) if layout.num_embedding else None
        tf_idf = TfIdf.fit(token_ids) if layout.num_tokens else None
        neighbours, smoothed = _smooth(graph, embeddings)
        dense = torch.cat([quantiles(table) if quantiles else table, embeddings], dim=1)
        source_classifier = SourceClassifier.fit(dense, token_ids, neighbours, pool_sources)
        source_means = F.normalize(F.one_hot(pool_sources).float(), p=1, dim=0).T @ smoothed
        preprocessor = cls(layout, quantiles, embedding_mean, graph, tf_idf, source_classifier, source_means)
        return preprocessor, preprocessor._views(table, embeddings, token_ids, neighbours, smoothed)

    def __call__(self, inputs: Tensor) -> Views:
        table, embeddings, token_ids = _split(self.layout, inputs)
        embeddings = F.normalize(embeddings - self.embedding_mean)
        neighbours, smoothed = _smooth(self.graph, embeddings)
        return self._views(table, embeddings, token_ids, neighbours, smoothed)

    def _views(
        self, table: Tensor, embeddings: Tensor, token_ids: Tensor, neighbours: Tensor, smoothed: Tensor
    ) -> Views:
        quantiles = self.quantiles(table) if self.quantiles else table
        sources = self.source_classifier(torch.cat([quantiles, embeddings], dim=1), token_ids, neighbours)
        return Views(
            table=table.contiguous(),
            quantiles=quantiles,
            embeddings=embeddings,
            smoothed=smoothed,
            centred=F.normalize(smoothed - sources @ self.source_means),
            token_ids=token_ids,
            token_weights=self.tf_idf(token_ids) if self.tf_idf else token_ids.float(),
            sources=sources,
        )


def _split(layout: Layout, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The table, the embeddings and the token ids."""
    table, embeddings, tokens = inputs.split([layout.num_table, layout.num_embedding, layout.num_tokens], dim=1)
    return table, embeddings, tokens.long()


def _smooth(graph: NeighbourGraph | None, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """The neighbours and the smoothed embeddings."""
    if graph is None:
        return embeddings.long(), embeddings
    neighbours = graph.find(embeddings)
    return neighbours, graph.smooth(embeddings, neighbours)
