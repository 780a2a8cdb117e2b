"""Running a model on stored inputs: conversion, precision and chunking."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from adc_gym.learning.devices import bfloat16_is_faster, is_convolutional, takes_channels_last

_CHUNK_VALUES = 128 * 32 * 32  # Inputs scored at once on a CPU; more falls out of the cache.


@dataclass(frozen=True)
class Runner:
    """How a model is fed. `Runner(device)` is the plain float32 way."""

    device: torch.device
    channels_last: bool = False
    bfloat16: bool = False

    @classmethod
    def fastest(cls, model: nn.Module, device: torch.device, *, allow_bfloat16: bool) -> "Runner":
        half = allow_bfloat16 and is_convolutional(model) and bfloat16_is_faster(device)
        return cls(device, takes_channels_last(model), half)

    def place(self, model: nn.Module) -> nn.Module:
        model.to(self.device)
        if self.channels_last:
            for module in model.modules():
                if type(module) is nn.Sequential:
                    _speed_up_pooling(module)
                if isinstance(module, nn.Conv2d):
                    module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
        return model

    def convert(self, inputs: Tensor) -> Tensor:
        """Images stored as bytes reach the model as floats in [0, 1]; other inputs as they are."""
        inputs = inputs.to(self.device)
        if inputs.ndim == 4 and self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return inputs.float().div_(255) if inputs.dtype == torch.uint8 and inputs.ndim > 2 else inputs

    def precision(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16)

    @contextmanager
    def scoring(self, model: nn.Module) -> Iterator[None]:
        """Evaluation mode without gradients. Each module gets its own mode back afterwards."""
        training = [module for module in model.modules() if module.training]
        if training:
            model.eval()
        try:
            with torch.no_grad(), self.precision():
                yield
        finally:
            for module in training:
                module.training = True

    def chunk_size(self, item_shape: torch.Size) -> int:
        values = item_shape[-2:].numel() or 1
        return min(max(_CHUNK_VALUES // values, 8), 1024) * (1 if self.device.type == "cpu" else 8)


class _HalvingPool(nn.MaxPool2d):
    """torch's pooling also records where each maximum was, which only training needs and a CPU pays dearly for."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not input.is_cpu:
            return super().forward(input)
        rows = torch.maximum(input[..., :-1:2, :], input[..., 1::2, :])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


def _speed_up_pooling(layers: nn.Sequential) -> None:
    """The same function for less work: pooling and ReLU commute, and neither has weights."""
    for index, layer in enumerate(list(layers)):
        if type(layer) is not nn.MaxPool2d:
            continue
        if repr(layer) == repr(nn.MaxPool2d(2)):
            layers[index] = _HalvingPool(2)
        if index and type(layers[index - 1]) is nn.ReLU:
            layers[index - 1], layers[index] = layers[index], nn.ReLU()
