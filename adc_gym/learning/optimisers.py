"""Gradient steps and weight averages over lists of tensors.

They work element by element, so one tensor can hold the weights of many independent episodes.
"""

import math
from typing import Protocol

import torch
from torch import Tensor

from adc_gym.learning.rules import UpdateRule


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


def make_optimiser(weights: list[Tensor], rule: UpdateRule, num_updates: int) -> Optimiser:
    """The tensors must not require gradients: pass `parameter.detach()`, which shares its memory."""
    return Ogd(weights, rule) if rule.optimiser == "ogd" else CosineAdam(weights, rule, num_updates)


def update_average(average: list[Tensor], weights: list[Tensor], rule: UpdateRule, t: int) -> None:
    """Fold in the weights after update t. `recent` remembers about the last twentieth of the updates."""
    share = 1 / t if rule.average == "uniform" else 20 / (t + 19)
    torch._foreach_lerp_(average, weights, share)
