"""The built-in networks, and the recipe from which a saved one is built again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn


class Centre(nn.Module):
    """Moves pixels in [0, 1] to about zero mean and unit spread, by constants that fit no data set."""

    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.4) / 0.3


def cnn(shape: list[int], num_outputs: int, widths: list[int], batch_norm: bool) -> nn.Module:
    """Three 3x3 convolutions, each pooled by 2, and a linear layer."""
    channels, height, width = shape
    layers: list[nn.Module] = [Centre()]
    for after in widths:
        layers.append(nn.Conv2d(channels, after, 3, padding=1, bias=not batch_norm))
        if min(height, width) >= 4:
            # Pooling before ReLU is the same function for a quarter of the work.
            layers.append(nn.MaxPool2d(2))
            height, width = height // 2, width // 2
        layers += [nn.BatchNorm2d(after), nn.ReLU()] if batch_norm else [nn.ReLU()]
        channels = after
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, num_outputs))


_BUILDERS: dict[str, Callable[..., nn.Module]] = {"cnn": cnn, "linear": nn.Linear}


@dataclass(frozen=True)
class Architecture:
    """A model factory that can be written as JSON."""

    builder: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def __call__(self) -> nn.Module:
        return _BUILDERS[self.builder](**self.arguments)


def image_model(name: str, shape: tuple[int, ...], num_outputs: int) -> Architecture:
    widths, batch_norm = {"cnn": ([32, 64, 128], True), "plain-cnn": ([16, 32, 64], False)}[name]
    return Architecture(
        "cnn", {"shape": list(shape), "num_outputs": num_outputs, "widths": widths, "batch_norm": batch_norm}
    )
