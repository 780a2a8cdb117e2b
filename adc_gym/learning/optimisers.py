"""Gradient steps and weight averages over lists of tensors.

On anything but convolutions they work element by element, so one tensor can hold the weights of
many independent episodes.
"""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from adc_gym.learning.devices import bfloat16_is_faster
from adc_gym.learning.rules import UpdateRule

_FILTER_RATE = 20 / 3  # An orthogonalised step is this many times the learning rate.


class Optimiser(Protocol):
    def step(self, gradients: list[Tensor], t: int) -> None:
        """Take update number t, counted from 1."""


class Ogd:
    """Equation 4 of the paper: a step of 1 / (2 L sqrt t)."""

    def __init__(self, weights: list[Tensor], rule: UpdateRule) -> None:
        self._weights, self._rule = weights, rule

    def step(self, gradients: list[Tensor], t: int) -> None:
        size = 1 / (2 * self._rule.lipschitz * math.sqrt(t))
        if self._rule.weight_decay:
            torch._foreach_mul_(self._weights, 1 - size * self._rule.weight_decay)
        torch._foreach_add_(self._weights, gradients, alpha=-size)


class CosineAdam:
    """Adam with an L2 term, its rate falling along a cosine to zero."""

    def __init__(self, weights: list[Tensor], rule: UpdateRule, num_updates: int) -> None:
        self._weights, self._rule, self._num_updates = weights, rule, num_updates
        self._adam = torch.optim.Adam(weights, weight_decay=rule.weight_decay, fused=True)

    def step(self, gradients: list[Tensor], t: int) -> None:
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        decay = (1 + math.cos(math.pi * (t - 1) / self._num_updates)) / 2
        self._adam.param_groups[0]["lr"] = self._rule.learning_rate * decay
        self._adam.step()


class Muon:
    """Orthogonalised momentum (Jordan et al., 2024) for convolutions, and AdamW for the rest.

    The rate warms up briefly and falls linearly to zero. A shorter run gets stronger weight decay.
    torch.optim.Muon takes only matrices, and only from torch 2.9.
    """

    def __init__(self, weights: list[Tensor], rule: UpdateRule, num_updates: int) -> None:
        self._rate, self._num_updates = rule.learning_rate, num_updates
        self._decay = 11 / math.sqrt(max(num_updates, 1000))
        self._is_filter = [weight.ndim == 4 and not _is_depthwise(weight) for weight in weights]
        self._filters, self._others = self._sorted(weights)
        self._momenta = [torch.zeros_like(weight) for weight in self._filters]
        self._moments = [[torch.zeros_like(weight) for weight in self._others] for _ in range(2)]
        self._steps = [weight.new_zeros((), dtype=torch.float32) for weight in self._others]
        self._half = bfloat16_is_faster(weights[0].device)

    def step(self, gradients: list[Tensor], t: int) -> None:
        rate = self._rate * (1 - (t - 1) / self._num_updates) * min(t / min(30, self._num_updates / 10), 1)
        of_filters, of_others = self._sorted(gradients)
        if of_others:
            first, second = self._moments
            adamw(
                self._others, of_others, first, second, [], self._steps, fused=True, amsgrad=False,
                beta1=0.9, beta2=0.999, lr=rate, weight_decay=self._decay, eps=1e-8, maximize=False,
            )  # fmt: skip
        if of_filters:
            rate *= _FILTER_RATE
            torch._foreach_lerp_(self._momenta, of_filters, 0.1)
            torch._foreach_lerp_(of_filters, self._momenta, 0.9)  # Nesterov's look-ahead.
            torch._foreach_mul_(self._filters, 1 - rate * self._decay)
            for weight, gradient in zip(self._filters, of_filters, strict=True):
                # Channels last, which is how the fast layout stores them.
                moved = gradient.permute(0, 2, 3, 1)
                matrix = moved.flatten(1)
                step = orthogonalise(matrix.bfloat16() if self._half and matrix.numel() > 30_000 else matrix)
                weight.permute(0, 2, 3, 1).add_(step.view(moved.shape), alpha=-rate)

    def _sorted(self, tensors: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        pairs = list(zip(tensors, self._is_filter, strict=True))
        return [each for each, is_filter in pairs if is_filter], [each for each, is_filter in pairs if not is_filter]


def _is_depthwise(weight: Tensor) -> bool:
    """One input channel and many outputs; a first layer on grey images has few."""
    return weight.shape[1] == 1 and len(weight) > 64


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1 with three Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / torch.linalg.vector_norm(x).clamp_(min=1e-20)
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T.contiguous() if tall else x


def make_optimiser(weights: list[Tensor], rule: UpdateRule, num_updates: int) -> Optimiser:
    """The tensors must not require gradients: pass `parameter.detach()`, which shares its memory."""
    if rule.optimiser == "ogd":
        return Ogd(weights, rule)
    return (CosineAdam if rule.optimiser == "adam" else Muon)(weights, rule, num_updates)


def update_average(average: list[Tensor], weights: list[Tensor], rule: UpdateRule, t: int) -> None:
    """Fold in the weights after update t. `recent` remembers about the last twentieth of the updates."""
    share = 1 / t if rule.average == "uniform" else 20 / (t + 19)
    torch._foreach_lerp_(average, weights, share)
