"""One kernel over all views, with a learnt weight for each view and a learnt metric for the table."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from adc_gym.learners.head.products import inner_products
from adc_gym.learners.head.views import Views

EMBEDDING_VIEWS = ("embeddings", "centred")
TERMS = ("constant", "laplace", "linear", *EMBEDDING_VIEWS)
INITIAL_WEIGHTS = (0.1, 1.0, 0.1, 0.3, 0.6)
INITIAL_SAME_SOURCE_WEIGHT = 0.3
INITIAL_RIDGE = 0.1
MIN_RIDGE = 2e-3
TYPICAL_DISTANCE = 0.5
MIN_SQUARED_DISTANCE = 1e-6
LOG2_E = math.log2(math.e)  # On a CPU, powers of 2 are several times as fast as those of e.


class Kernel(NamedTuple):
    """A weighted sum of a Laplace and a linear kernel on the table, and Gaussian and n-gram kernels on the rest.

    All settings are unconstrained, and are zero before tuning.

    Attributes:
        log_weights: A factor on the initial weight of each term, shape (terms,).
        log_same_source: A factor on how much more two items of one source share: in their mean, in the rest.
        log_token_weight: The weight of the n-gram cosine.
        log_ridge: A factor on the initial ridge.
        log_source_ridges: A further factor for the labels of each source, which discounts a noisy one.
        log_scales: The relevance of each table column.
        mixing: A linear map added to the numeric columns, which finds differences and ratios among them.
    """

    log_weights: Tensor
    log_same_source: Tensor
    log_token_weight: Tensor
    log_ridge: Tensor
    log_source_ridges: Tensor
    log_scales: Tensor
    mixing: Tensor

    @classmethod
    def initial(cls, num_columns: int, num_sources: int) -> Self:
        return cls(
            log_weights=torch.zeros(len(TERMS)),
            log_same_source=torch.zeros(2),
            log_token_weight=torch.zeros(()),
            log_ridge=torch.zeros(()),
            log_source_ridges=torch.zeros(num_sources),
            log_scales=torch.zeros(num_columns),
            mixing=torch.zeros(num_columns, num_columns),
        )

    def project(self, views: Views) -> Tensor:
        """The table in the learnt metric."""
        return (views.quantiles + views.quantiles @ self.mixing) * (self.log_scales.exp() * TYPICAL_DISTANCE)

    def features(self, views: Views) -> Tensor:
        """Vectors whose distances show how alike two items are, shape (n, d)."""
        return torch.cat([self.project(views), views.smoothed], dim=1)

    def ridges(self, views: Views) -> Tensor:
        """The noise variance of each item's label, shape (n,)."""
        return MIN_RIDGE + INITIAL_RIDGE * (self.log_ridge + views.sources @ self.log_source_ridges).exp()

    def dense(self, left: Views, right: Views, known: dict[str, Tensor] | None = None) -> Tensor:
        """The kernel between two sets of items without its n-gram term, shape (n, m).

        `known` are their `embedding_kernels`, if the caller has those already.
        """
        weights = dict(zip(TERMS, self.log_weights.exp() * torch.tensor(INITIAL_WEIGHTS), strict=True))
        mean_boost, boost = self.log_same_source.exp() * INITIAL_SAME_SOURCE_WEIGHT
        same_source = left.sources @ right.sources.T
        total = torch.zeros_like(same_source)
        if left.table.shape[1]:
            points = self.project(left)
            others = self.project(right)
            products = points @ others.T
            squares = (points.square().sum(1, keepdim=True) + others.square().sum(1)).sub_(products, alpha=2)
            laplace = squares.clamp(min=MIN_SQUARED_DISTANCE).sqrt().mul(-LOG2_E).exp2_()
            total.addcmul_(laplace, weights["laplace"])
            total.addcmul_(products, weights["linear"] / TYPICAL_DISTANCE**2)
        for name, term in (known or embedding_kernels(left, right)).items():
            total.addcmul_(term, weights[name])
        within_source = (total * boost).add_(weights["constant"] * mean_boost)
        return (total + weights["constant"]).addcmul_(same_source, within_source)


def embedding_kernels(left: Views, right: Views) -> dict[str, Tensor]:
    """The Gaussian kernel of each view of the embeddings, if there are any. No setting changes them."""
    names = EMBEDDING_VIEWS if left.embeddings.shape[1] else ()
    return {name: _gaussian(getattr(left, name), getattr(right, name)) for name in names}


def _gaussian(left: Tensor, right: Tensor) -> Tensor:
    """exp(cosine - 1), for unit vectors."""
    return inner_products(left, right).sub_(1).mul_(LOG2_E).exp2_()
