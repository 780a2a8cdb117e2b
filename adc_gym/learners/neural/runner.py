"""Running a network on stored inputs: layout, conversion and precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from adc_gym.core.devices import bfloat16_is_faster

# Other people's `forward` may call `view`, which fails on channels-last tensors.
_TAKE_CHANNELS_LAST = ("torch.nn.", "torchvision.", "timm.", "adc_gym.")


def count_weights(model: nn.Module) -> int:
    """Lazy layers have no size before their first batch, and count as nothing."""
    return sum(weight.numel() for weight in model.parameters() if not nn.parameter.is_lazy(weight))


@dataclass(frozen=True)
class Runner:
    """How a network is fed. `Runner(device)` is the plain float32 way."""

    device: torch.device
    channels_last: bool = False
    bfloat16: bool = False

    @classmethod
    def fastest(cls, model: nn.Module, device: torch.device, *, allow_bfloat16: bool) -> "Runner":
        layers = list(model.modules())
        if not any(isinstance(layer, nn.Conv2d) for layer in layers):
            return cls(device)
        channels_last = all(type(layer).__module__.startswith(_TAKE_CHANNELS_LAST) for layer in layers)
        return cls(device, channels_last, allow_bfloat16 and bfloat16_is_faster(device, count_weights(model)))

    def place(self, model: nn.Module) -> nn.Module:
        model.to(self.device)
        for layer in model.modules():
            if self.channels_last and isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        return model

    def convert(self, inputs: Tensor) -> Tensor:
        """Images stored as bytes reach the model as floats in [0, 1]; other inputs as they are."""
        inputs = inputs.to(self.device)
        if inputs.ndim == 4 and self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return inputs.float().div_(255) if inputs.dtype == torch.uint8 and inputs.ndim > 2 else inputs

    def precision(self) -> torch.autocast:
        """A CUDA graph must hold its own casts of the weights, so a GPU caches none."""
        kind = self.device.type
        return torch.autocast(kind, torch.bfloat16, enabled=self.bfloat16, cache_enabled=kind == "cpu")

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
