"""Choosing a device, using it fast, and keeping its random state private."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from adc_gym.errors import InputError


def choose_device(device: str | torch.device | None) -> torch.device:
    if device is None or device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
        torch.zeros(1, device=chosen).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # a CPU build asserts on "cuda"
        raise InputError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from error
    return chosen


def bfloat16_is_faster(device: torch.device) -> bool:
    """True on CPUs with bfloat16 instructions. Small batches on a GPU wait on launches, not arithmetic."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def is_convolutional(model: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d) for module in model.modules())


def takes_channels_last(model: nn.Module) -> bool:
    """Other people's `forward` may call `view`, which fails on channels-last tensors."""
    known = ("torch.nn.", "torchvision.", "timm.", "adc_gym.")
    return is_convolutional(model) and all(type(m).__module__.startswith(known) for m in model.modules())


class PrivateRandomness:
    """A seeded stand-in for torch's global generators, which new layers and dropout draw from."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._devices = list(dict.fromkeys([torch.device("cpu"), device]))
        self._states = [torch.Generator(each).manual_seed(seed).get_state() for each in self._devices]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Also switches gradients on, since callers step environments under `no_grad`."""
        self._swap()
        try:
            with torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            self._swap()

    def _swap(self) -> None:
        self._states = [_exchange(*pair) for pair in zip(self._devices, self._states, strict=True)]


def _exchange(device: torch.device, state: Tensor) -> Tensor:
    if device.type == "cpu":
        previous = torch.get_rng_state()
        torch.set_rng_state(state)
    else:
        backend = torch.get_device_module(device)
        previous = backend.get_rng_state(device)
        backend.set_rng_state(state, device)
    return previous
