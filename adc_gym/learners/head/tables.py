"""Table columns on a common scale, whatever their skew and outliers."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

NUM_KNOTS = 65
TAIL = 0.002
BINARY_GAP = 1.5


@dataclass(frozen=True)
class QuantileTransform:
    """Maps each column, piecewise linearly, onto a normal distribution. A two-valued column gets a fixed gap.

    All columns are then scaled together, so that two rows are typically 1 apart.

    Attributes:
        knots: Increasing input values, shape (columns, knots).
        values: The output at each knot, shape (columns, knots).
        is_numeric: Whether each column has more than two values.
    """

    knots: Tensor
    values: Tensor
    is_numeric: Tensor

    @classmethod
    def fit(cls, pool: Tensor) -> Self:
        """Learns from unlabelled rows of shape (n, columns)."""
        ordered = pool.T.sort(1).values.contiguous()
        limit = float(torch.special.ndtri(torch.tensor(1 - TAIL)))
        levels = torch.special.ndtr(torch.linspace(-limit, limit, NUM_KNOTS))
        levels[0] = 0
        levels[-1] = 1
        knots = ordered[:, (levels * (len(pool) - 1)).round().long()].contiguous()
        midranks = (torch.searchsorted(ordered, knots) + torch.searchsorted(ordered, knots, right=True)) / 2
        normal = torch.special.ndtri(midranks / len(pool))
        is_numeric = (ordered.diff(dim=1) > 0).sum(1) > 1
        is_high = ordered > ordered[:, :1]
        binary = BINARY_GAP * ((knots > ordered[:, :1]).float() - is_high.float().mean(1, keepdim=True))
        values = torch.where(is_numeric[:, None], normal, binary)
        spread = cls(knots, values, is_numeric)(pool).square().sum(1).mean().sqrt()
        return cls(knots, values / (math.sqrt(2) * spread.clamp(min=1)), is_numeric)

    def __call__(self, table: Tensor) -> Tensor:
        columns = table.T.contiguous()
        upper = _count_below(self.knots, columns).clamp(1, NUM_KNOTS - 1)
        left = self.knots.gather(1, upper - 1)
        width = (self.knots.gather(1, upper) - left).clamp(min=torch.finfo().tiny)
        share = ((columns - left) / width).clamp(0, 1)
        return self.values.gather(1, upper - 1).lerp(self.values.gather(1, upper), share).T.contiguous()


def _count_below(knots: Tensor, values: Tensor) -> Tensor:
    """For each value, how many of its row's sorted knots are smaller. ONNX has no binary search."""
    if torch.compiler.is_exporting():
        return (knots[..., None, :] < values[..., None]).sum(-1)
    return torch.searchsorted(knots, values)
