"""Each item's squared distance to its nearest centre, kept as a running minimum."""

from collections.abc import Sequence

import torch
from torch import Tensor

_BLOCK = 2**21  # Distances held at once.


class Points:
    """Points that are outer products of one row from each factor, without ever forming the products.

    The inner product of two such points is the product of the factors' inner products.
    """

    def __init__(self, *factors: Tensor, norms: Tensor | None = None) -> None:
        self.factors = factors
        if norms is None:
            norms = torch.stack([torch.linalg.vector_norm(each, dim=1) for each in factors]).prod(0).square()
        self.norms = norms

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, index: Tensor | slice | Sequence[int]) -> "Points":
        return Points(*(each[index] for each in self.factors), norms=self.norms[index])

    def distances(self, centres: "Points") -> Tensor:
        """Squared, shape (centres, points)."""
        first, *rest = (theirs @ ours.T for ours, theirs in zip(self.factors, centres.factors, strict=True))
        for product in rest:
            first *= product
        return first.mul_(-2).add_(self.norms).add_(centres.norms[:, None]).clamp_(min=0).nan_to_num_(0, 0)

    def approach(self, nearest: Tensor, centres: "Points") -> None:
        """Lower `nearest` where one of `centres` is nearer."""
        if len(centres):
            size = max(min(_BLOCK // len(centres), 4096), 1)
            for start in range(0, len(self), size):
                block = slice(start, start + size)
                nearest[block] = nearest[block].minimum(self[block].distances(centres).amin(0))
