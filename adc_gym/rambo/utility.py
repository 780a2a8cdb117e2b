"""The utility model: a set encoder with a ranking head and a transport head, trained on two levels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.rambo.bilevel import hypergradient
from adc_gym.rambo.samples import SIZES, UtilitySamples

_NUM_LAYERS = 4
_OUTER_STEPS = 8
_INNER_STEPS = 30
_SOLVER_STEPS = 10
_FITTING_RATE = 0.01
_TUNING_RATE = 0.3
_FIRST_PENALTY = math.log(3e-3)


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


class Network:
    """DeepSets as a function of one flat weight vector: embed each item, take the mean, apply the heads."""

    def __init__(self, num_inputs: int, width: int = 32) -> None:
        self._shapes = [(num_inputs + 1, width), (width + 1, width), (width + 2, width), (width + 2, 2)]
        self._sizes = [rows * columns for rows, columns in self._shapes]
        self.layer_of = torch.from_numpy(np.arange(len(self._sizes)).repeat(self._sizes))

    def initial_weights(self, rng: np.random.Generator) -> Tensor:
        layers = [rng.normal(0, rows**-0.5, rows * columns) for rows, columns in self._shapes]
        return torch.from_numpy(np.concatenate(layers)).float()

    def embed(self, weights: Tensor, points: Tensor) -> Tensor:
        # A smooth activation, since the hypergradient needs second derivatives.
        return self._layer(weights, 1, self._layer(weights, 0, 3 * points).tanh())

    def heads(self, weights: Tensor, means: Tensor, shares: Tensor) -> Tensor:
        """Each set's utility and transport distance, from its centred mean embedding and its share of the items."""
        hidden = self._layer(weights, 2, torch.cat([0.3 * means, shares[:, None]], 1)).tanh()
        # How far the set lies from the labelled items as a whole. A few samples cannot teach a network this bowl.
        skew = 5 * (means.square().sum(1, keepdim=True) + 1e-4).sqrt()
        return self._layer(weights, 3, torch.cat([hidden, skew], 1))

    def _layer(self, weights: Tensor, index: int, inputs: Tensor) -> Tensor:
        matrix = weights.split(self._sizes)[index].view(self._shapes[index])
        return torch.addmm(matrix[-1], inputs, matrix[:-1])


def rank_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """RankNet on pairs, shape (pairs, 2). The target is 1, 1/2 or 0 as the first is better, equal or worse."""
    target = ((true[:, 0] - true[:, 1]).sign() + 1) / 2
    return F.binary_cross_entropy_with_logits(predicted[:, 0] - predicted[:, 1], target)


def transport_loss(predicted: Tensor, true: Tensor, weights: tuple[float, float, float]) -> Tensor:
    """The poster's L_OT, averaged over pairs of shape (pairs, 2)."""
    errors = (predicted - true).square()
    return (weights[0] * errors[:, 0] + weights[1] * errors[:, 1] - weights[2] * predicted.clamp(max=0).sum(1)).mean()


class PairLoss:
    """The poster's total loss over all pairs of equal size among some of the samples."""

    def __init__(self, network: Network, samples: UtilitySamples, chosen: np.ndarray, parts: Parts) -> None:
        self._network = network
        self._parts = parts
        members = samples.members[chosen]
        levels = samples.levels[chosen]
        self._pairs = torch.from_numpy(np.argwhere(np.triu(levels[:, None] == levels, 1)))
        self._points = torch.from_numpy(samples.points)
        utilities = (samples.utilities - samples.utilities.mean()) / max(samples.utilities.std(), 1e-9)
        # One shift and scale for all, so that they stay comparable and never fall below zero.
        distances = (samples.distances - samples.distances.min()) / max(samples.distances.std(), 1e-9)
        self._pooling, self._shares, self._utilities, self._distances = (
            torch.from_numpy(values).to(self._points.dtype)
            for values in (
                members / members.sum(1, keepdims=True),
                members.mean(1),
                utilities[chosen],
                distances[chosen],
            )
        )

    def __call__(self, weights: Tensor) -> Tensor:
        network = self._network
        parts = self._parts
        pairs = self._pairs
        embeddings = network.embed(weights, self._points)
        outputs = network.heads(weights, self._pooling @ embeddings - embeddings.mean(0), self._shares)[pairs]
        loss = (rank_loss if parts.ranknet else F.mse_loss)(outputs[..., 0], self._utilities[pairs])
        if parts.transport:
            distance = transport_loss(outputs[..., 1], self._distances[pairs], parts.term_weights)
            loss = loss + parts.transport_weight * distance
        return loss

    def penalised(self, weights: Tensor, penalties: Tensor) -> Tensor:
        """With the regulariser: an L2 term per layer, whose coefficients are exp(`penalties`)."""
        return self(weights) + (penalties.exp()[self._network.layer_of] * weights.square()).sum() / 2


@dataclass(frozen=True)
class UtilityModel:
    """A fitted set function.

    Attributes:
        penalties: The logarithm of each layer's L2 coefficient.
        centre: The mean embedding of the `num_items` items that it was fitted on.
    """

    num_inputs: int
    num_items: int
    weights: Tensor
    penalties: Tensor
    centre: np.ndarray

    @classmethod
    def fit(cls, samples: UtilitySamples, parts: Parts, rng: np.random.Generator) -> "UtilityModel":
        """Short subsets fit the weights; long ones tune the regulariser."""
        num_items, num_inputs = samples.points.shape
        network = Network(num_inputs)
        long = samples.levels >= len(SIZES) // 2
        with torch.inference_mode(False), torch.enable_grad():
            inner = PairLoss(network, samples, ~long | (not parts.bilevel), parts)
            outer = PairLoss(network, samples, long, parts)
            weights = network.initial_weights(rng).requires_grad_()
            penalties = weights.new_full((_NUM_LAYERS,), _FIRST_PENALTY)
            fitting = torch.optim.Adam([weights], _FITTING_RATE, fused=True)
            tuning = torch.optim.Adam([penalties], _TUNING_RATE)
            for step in range(_OUTER_STEPS):
                if parts.bilevel and step:
                    penalties.grad = hypergradient(inner.penalised, outer, weights, penalties, _SOLVER_STEPS)
                    tuning.step()
                for _ in range(_INNER_STEPS):
                    (weights.grad,) = torch.autograd.grad(inner.penalised(weights, penalties), weights)
                    fitting.step()
        weights = weights.detach()
        centre = network.embed(weights, torch.from_numpy(samples.points)).numpy().mean(0)
        return cls(num_inputs, num_items, weights, penalties, centre)

    @cached_property
    def _network(self) -> Network:
        return Network(self.num_inputs)

    def embed(self, points: np.ndarray) -> np.ndarray:
        return self._network.embed(self.weights, torch.from_numpy(points)).numpy()

    def score(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The utility of sets with these sums of embeddings and numbers of items.

        A set larger than any sample is scored as if it were of the largest size; only the order matters.
        """
        shares = torch.from_numpy(np.minimum(counts / self.num_items, SIZES[-1])).float()
        means = torch.from_numpy(totals / counts[:, None] - self.centre).float()
        return self._network.heads(self.weights, means, shares)[:, 0].numpy()

    def best_batch(self, total: np.ndarray, count: int, batches: list[np.ndarray]) -> int:
        """The greedy step: which batch of embeddings, added to the set so far, has the highest utility."""
        totals = total + np.stack([batch.sum(0) for batch in batches])
        return int(self.score(totals, count + np.array([len(batch) for batch in batches])).argmax())
