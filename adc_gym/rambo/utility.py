"""The utility model: a set encoder with a ranking head and a transport head, trained on two levels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.rambo.bilevel import hypergradient
from adc_gym.rambo.descriptions import NUM_INPUTS
from adc_gym.rambo.samples import UtilitySamples

_WIDTH = 8
_PARTNERS = 3  # Each batch is the first of a pair this many times.
_OUTER_STEPS = 6
_INNER_STEPS = 25
_SOLVER_STEPS = 5
_FITTING_RATE = 0.03
_TUNING_RATE = 0.5
_FIRST_PENALTY = math.log(1e-2)

# The layers, each with a row for its bias: the item encoder, the layer after pooling, the two heads, and a linear
# path from the pooled inputs to the heads. That path keeps the order of candidates beyond the range of the samples.
_SHAPES = [(NUM_INPUTS + 1, _WIDTH), (_WIDTH + 1, _WIDTH), (_WIDTH + 1, 2), (NUM_INPUTS + 1, 2)]
_SIZES = [rows * columns for rows, columns in _SHAPES]
_LAYER_OF_WEIGHT = np.arange(len(_SIZES)).repeat(_SIZES)


@dataclass(frozen=True, kw_only=True)
class Parts:
    """The three parts of the poster's ablation, and the weights of its loss.

    Attributes:
        bilevel: If off, all subsets fit the weights under a fixed penalty.
        transport: If off, there is no transport loss.
        ranknet: If off, the squared error of the utility replaces the ranking loss.
        transport_weight: The poster's lambda_OT.
        term_weights: Its lambda_1 to lambda_3: the two squared errors, and the penalty on negative distances.
    """

    bilevel: bool = True
    transport: bool = True
    ranknet: bool = True
    transport_weight: float = 1.0
    term_weights: tuple[float, float, float] = (0.5, 0.5, 1.0)


def initial_weights(rng: np.random.Generator) -> Tensor:
    """The heads and the linear path start at zero."""
    hidden = [rng.normal(0, rows**-0.5, rows * columns) for rows, columns in _SHAPES[:2]]
    return torch.from_numpy(np.concatenate([*hidden, np.zeros(sum(_SIZES[2:]))])).float()


def deep_sets(weights: Tensor, inputs: Tensor) -> Tensor:
    """From batches of shape (..., size, inputs), each one's utility and transport distance, shape (..., 2).

    The weights are one flat vector and the activations are smooth, since the hypergradient needs second derivatives.
    """
    encoder, hidden, heads, linear = (
        each.view(shape) for each, shape in zip(weights.split(_SIZES), _SHAPES, strict=True)
    )
    pooled = _apply(encoder, inputs).tanh().mean(-2)
    return _apply(heads, _apply(hidden, pooled).tanh()) + _apply(linear, inputs.mean(-2))


def _apply(layer: Tensor, inputs: Tensor) -> Tensor:
    return inputs @ layer[:-1] + layer[-1]


def rank_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """RankNet on pairs, shape (pairs, 2). The target is 1, 1/2 or 0 as the first is better, equal or worse."""
    target = ((true[:, 0] - true[:, 1]).sign() + 1) / 2
    return F.binary_cross_entropy_with_logits(predicted[:, 0] - predicted[:, 1], target)


def transport_loss(predicted: Tensor, true: Tensor, weights: tuple[float, float, float]) -> Tensor:
    """The poster's L_OT, averaged over pairs of shape (pairs, 2)."""
    errors = (predicted - true).square()
    return (weights[0] * errors[:, 0] + weights[1] * errors[:, 1] - weights[2] * predicted.clamp(max=0).sum(1)).mean()


class PairLoss:
    """The poster's total loss on some of the choices. Both batches of a pair belong to one choice."""

    def __init__(self, samples: UtilitySamples, chosen: Tensor, parts: Parts) -> None:
        self._parts = parts
        self._inputs = samples.inputs[chosen]
        self._utilities = _paired(samples.utilities[chosen])
        self._distances = _paired(samples.distances[chosen])

    def __call__(self, weights: Tensor) -> Tensor:
        parts = self._parts
        utilities, distances = deep_sets(weights, self._inputs).unbind(-1)
        loss = (rank_loss if parts.ranknet else F.mse_loss)(_paired(utilities), self._utilities)
        if parts.transport:
            distance_loss = transport_loss(_paired(distances), self._distances, parts.term_weights)
            loss = loss + parts.transport_weight * distance_loss
        return loss

    def penalised(self, weights: Tensor, penalties: Tensor) -> Tensor:
        """With the regulariser: an L2 term per layer, whose coefficients are exp(`penalties`)."""
        return self(weights) + (penalties.exp()[_LAYER_OF_WEIGHT] * weights.square()).sum() / 2


def _paired(values: Tensor) -> Tensor:
    """From (choices, batches) to (pairs, 2). The batches are in random order, so their neighbours will do."""
    shifts = range(1, min(_PARTNERS + 1, values.shape[1]))
    return torch.cat([torch.stack([values, values.roll(shift, 1)], 2).flatten(0, 1) for shift in shifts])


@dataclass(frozen=True)
class UtilityModel:
    """A fitted set function.

    Attributes:
        weights: Those of `deep_sets`.
        penalties: The logarithm of each layer's L2 coefficient.
    """

    weights: Tensor
    penalties: Tensor

    @classmethod
    def fit(cls, samples: UtilitySamples, parts: Parts, rng: np.random.Generator) -> Self:
        """Short sets fit the weights; long ones tune the regulariser."""
        with torch.inference_mode(False), torch.enable_grad():
            inner = PairLoss(samples, ~samples.is_long | (not parts.bilevel), parts)
            outer = PairLoss(samples, samples.is_long, parts)
            weights = initial_weights(rng).requires_grad_()
            penalties = weights.new_full((len(_SHAPES),), _FIRST_PENALTY)
            fitting = torch.optim.Adam([weights], _FITTING_RATE, fused=True)
            tuning = torch.optim.Adam([penalties], _TUNING_RATE)
            for step in range(_OUTER_STEPS):
                if parts.bilevel and step:
                    penalties.grad = hypergradient(inner.penalised, outer, weights, penalties, _SOLVER_STEPS)
                    tuning.step()
                for _ in range(_INNER_STEPS):
                    (weights.grad,) = torch.autograd.grad(inner.penalised(weights, penalties), weights)
                    fitting.step()
        return cls(weights.detach(), penalties)

    def score(self, inputs: Tensor) -> np.ndarray:
        """For batches of shape (batches, size, inputs). Only the order among those of one choice has a meaning."""
        return deep_sets(self.weights, inputs)[:, 0].numpy()
