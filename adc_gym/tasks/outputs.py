"""Reading what a user's network returns: where its answer is, and whether that is a probability."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from adc_gym.errors import InputError

_ROUNDING = 1e-3
_NUM_SHAKES = 16


def call_network(network: nn.Module, inputs: Tensor, num_outputs: int = 0) -> Tensor:
    """Its answer as a tensor. A lone item goes in twice, so that no `squeeze()` can drop the batch axis."""
    if not torch.compiler.is_exporting() and len(inputs) == 1:
        return call_network(network, torch.cat([inputs, inputs]), num_outputs)[:1]
    return answer_in(network(inputs), num_outputs).float()


def answer_in(returned: Any, num_outputs: int = 0) -> Tensor:
    """A tensor itself, or the `logits` of an object or a mapping, or else the part that has `num_outputs` columns."""
    if isinstance(returned, Tensor):
        return returned
    logits = returned.get("logits") if isinstance(returned, Mapping) else getattr(returned, "logits", None)
    if isinstance(logits, Tensor):
        return logits
    parts = list(returned.values()) if isinstance(returned, Mapping) else returned
    parts = parts if isinstance(parts, list | tuple) else []
    tensors = [part for part in parts if isinstance(part, Tensor) and part.is_floating_point() and part.ndim]
    if not tensors:
        raise InputError(f"the model returned a {type(returned).__name__} without logits; make it return a tensor")
    widths = [part.shape[1:].numel() for part in tensors]
    for width in (num_outputs, 1):  # Two classes need only one column.
        if width in widths:
            return tensors[widths.index(width)]
    return tensors[0]


def gives_probabilities(network: nn.Module, inputs: Tensor, num_outputs: int) -> bool:
    """Whether its answers stay in [0, 1] however its weights are shaken, as they do behind a sigmoid or a softmax.

    The logits of an untrained network may lie there too, but only by chance. Call it with gradients off.
    """
    if _leave_the_range(call_network(network, inputs, num_outputs)):
        return False
    shaken = copy.deepcopy(network)
    generator = torch.Generator().manual_seed(0)
    gave_numbers = False
    for _ in range(_NUM_SHAKES):
        for weight, original in zip(shaken.parameters(), network.parameters(), strict=True):
            noise = torch.randn(weight.shape, generator=generator) / math.sqrt(weight.shape[1:].numel())
            weight.copy_(original + noise.to(weight))
        outputs = call_network(shaken, inputs, num_outputs)
        if _leave_the_range(outputs):
            return False
        gave_numbers |= bool(outputs.isfinite().any())
    return gave_numbers


def to_logits(outputs: Tensor, *, independent: bool) -> Tensor:
    """From probabilities. A network that applies its softmax only in evaluation mode gives logits already.

    Args:
        independent: Whether each column is a yes-or-no question of its own.
    """
    limits = torch.finfo(outputs.dtype)
    logits = outputs.clamp(min=limits.eps**2).log()
    if independent:
        logits = logits - (1 - outputs).clamp(min=limits.eps).log()
    return torch.where(_leave_the_range(outputs), outputs, logits)


def to_probabilities(logits: Tensor, *, independent: bool) -> Tensor:
    """Undoes `to_logits`."""
    return logits.sigmoid() if independent else logits.exp()


def _leave_the_range(outputs: Tensor) -> Tensor:
    return ((outputs < -_ROUNDING) | (outputs > 1 + _ROUNDING)).any()
