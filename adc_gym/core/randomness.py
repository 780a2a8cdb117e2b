"""Keeping random state private."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.devices import CPU
from adc_gym.core.state import Stateful

# torch has one global generator per device for all threads, so environments in different threads take turns with it.
_TURN = threading.RLock()


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


class PrivateRandomness(Stateful):
    """A seeded stand-in for torch's global generators, which new layers and dropout draw from."""

    STATE = ("_states",)

    def __init__(self, seed: int, device: torch.device = CPU) -> None:
        self._devices = list(dict.fromkeys([CPU, device]))
        self._states = [torch.Generator(each).manual_seed(seed).get_state() for each in self._devices]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Also switches gradients on, since callers step environments under `no_grad`."""
        with _TURN:
            self._swap()
            try:
                with torch.inference_mode(False), torch.enable_grad():
                    yield
            finally:
                self._swap()

    def _swap(self) -> None:
        self._states = [_exchange(device, state) for device, state in zip(self._devices, self._states, strict=True)]


def _exchange(device: torch.device, state: Tensor) -> Tensor:
    if device.type == "cpu":
        previous = torch.get_rng_state()
        torch.set_rng_state(state)
    else:
        backend = torch.get_device_module(device)
        previous = backend.get_rng_state(device)
        backend.set_rng_state(state, device)
    return previous
