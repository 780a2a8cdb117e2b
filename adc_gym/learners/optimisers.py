"""Gradient steps and weight averages over lists of tensors. Call them with gradients off.

Rates are tensors on the device, and nothing here reads one back. On anything but convolutions the steps work element
by element, so one tensor can hold the weights of many independent episodes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.devices import bfloat16_is_faster
from adc_gym.core.state import Stateful
from adc_gym.learners.rules import UpdateRule

_FILTER_RATE = 20 / 3  # An orthogonalised step is this many times the learning rate.
_MOMENTUM = 0.9
_MOST_WARM_UP_UPDATES = 30
_DECAY_SCALE = 11  # Muon's weight decay is this over the root of the number of updates...
_SHORTEST_RUN = 1000  # ...or of this, if there are fewer.
_LEAST_BFLOAT16_VALUES = 30_000  # Smaller matrices are faster in float32.
_MOST_GREY_FILTERS = 64
_RECENT_PARTS = 20  # A recent average remembers about the last twentieth of the updates.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 3


def learning_rates(rule: UpdateRule, num_updates: int) -> np.ndarray:
    """The rate of each update."""
    done = np.arange(num_updates)
    if rule.optimiser == "ogd":  # Equation 4 of the paper.
        return 1 / (2 * rule.lipschitz * np.sqrt(done + 1))
    if rule.optimiser == "adam":
        return rule.learning_rate * (1 + np.cos(np.pi * done / num_updates)) / 2
    warm_up = np.minimum((done + 1) / min(_MOST_WARM_UP_UPDATES, num_updates / 10), 1)
    return rule.learning_rate * (1 - done / num_updates) * warm_up


def average_shares(rule: UpdateRule, num_updates: int) -> np.ndarray:
    """The share that the weights after each update get in the running average."""
    parts = 1 if rule.average == "uniform" else _RECENT_PARTS
    return parts / (np.arange(num_updates) + parts)


def update_average(averages: Sequence[Tensor], weights: Sequence[Tensor], share: Tensor) -> None:
    for average, weight in zip(averages, weights, strict=True):
        average.lerp_(weight, share)


class Optimiser(Stateful, ABC):
    @abstractmethod
    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        """Move the weights. It may overwrite `gradients`."""


class Ogd(Optimiser):
    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        self._weights = list(weights)
        self._weight_decay = weight_decay

    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        if self._weight_decay:
            torch._foreach_mul_(self._weights, 1 - rate * self._weight_decay)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.addcmul_(gradient, rate, value=-1)


class Adam(Optimiser):
    """With an L2 term, or with `decoupled` weight decay as in AdamW.

    It calls the fused kernels itself, because torch.optim imports the compiler, which takes seconds.
    """

    STATE = ("_means", "_squares", "_steps")

    def __init__(
        self,
        weights: Sequence[Tensor],
        weight_decay: float,
        *,
        decoupled: bool = False,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self._weights = list(weights)
        self._weight_decay = weight_decay
        self._decoupled = decoupled
        self._betas = betas
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._steps = torch.zeros((), dtype=torch.float32, device=weights[0].device)

    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        self._steps += 1
        fused = torch._fused_adamw_ if self._decoupled else torch._fused_adam_
        fused(
            self._weights,
            gradients,
            self._means,
            self._squares,
            [],
            [self._steps] * len(gradients),
            lr=rate,
            beta1=self._betas[0],
            beta2=self._betas[1],
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


class Muon(Optimiser):
    """Orthogonalised momentum (Jordan et al., 2024) for convolutions, and AdamW for the rest.

    A shorter run gets stronger weight decay. torch.optim.Muon takes only matrices, and only from torch 2.9.
    """

    STATE = ("_momenta", "_adam")

    def __init__(self, weights: Sequence[Tensor], num_updates: int) -> None:
        self._decay = _DECAY_SCALE / math.sqrt(max(num_updates, _SHORTEST_RUN))
        self._is_filter = [weight.ndim == 4 and not _is_depthwise(weight) for weight in weights]
        self._filters, others = self._filters_and_others(weights)
        self._momenta = [torch.zeros_like(weight) for weight in self._filters]
        self._adam = Adam(others, self._decay, decoupled=True) if others else None
        self._bfloat16 = bfloat16_is_faster(weights[0].device)

    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        of_filters, of_others = self._filters_and_others(gradients)
        if self._adam:
            self._adam.step(of_others, rate)
        if of_filters:
            self._step_filters(of_filters, rate * _FILTER_RATE)

    def _step_filters(self, gradients: list[Tensor], rate: Tensor) -> None:
        torch._foreach_lerp_(self._momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, self._momenta, _MOMENTUM)  # Nesterov's look-ahead.
        torch._foreach_mul_(self._filters, 1 - rate * self._decay)
        for weight, gradient in zip(self._filters, gradients, strict=True):
            # Channels last, which is how the fast layout stores them.
            moved = gradient.permute(0, 2, 3, 1)
            matrix = moved.flatten(1)
            if self._bfloat16 and matrix.numel() > _LEAST_BFLOAT16_VALUES:
                matrix = matrix.bfloat16()
            weight.permute(0, 2, 3, 1).addcmul_(orthogonalise(matrix).view(moved.shape), rate, value=-1)

    def _filters_and_others(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        filters = [each for each, is_filter in zip(tensors, self._is_filter, strict=True) if is_filter]
        others = [each for each, is_filter in zip(tensors, self._is_filter, strict=True) if not is_filter]
        return filters, others


def _is_depthwise(weight: Tensor) -> bool:
    """One input channel and many outputs; a first layer on grey images has few."""
    return weight.shape[1] == 1 and len(weight) > _MOST_GREY_FILTERS


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1 with a few Newton-Schulz steps."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / torch.linalg.vector_norm(x).clamp_(min=1e-20)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.T.contiguous() if tall else x


def make_optimiser(weights: Sequence[Tensor], rule: UpdateRule, num_updates: int) -> Optimiser:
    if rule.optimiser == "ogd":
        return Ogd(weights, rule.weight_decay)
    if rule.optimiser == "adam":
        return Adam(weights, rule.weight_decay)
    return Muon(weights, num_updates)
