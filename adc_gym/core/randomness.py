"""Keeping random state private."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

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
        self._gpu_generator = torch.Generator(device) if device.type == "cuda" else None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Also switches gradients on, since callers step environments under `no_grad`."""
        with _TURN, nullcontext() if self._gpu_generator is None else _on_gpu(self._gpu_generator):
            self._swap()
            try:
                with torch.inference_mode(False), torch.enable_grad():
                    yield
            finally:
                self._swap()

    def _swap(self) -> None:
        self._states = [_exchange(device, state) for device, state in zip(self._devices, self._states, strict=True)]


@contextmanager
def _on_gpu(generator: torch.Generator) -> Iterator[None]:
    """Makes its GPU the current one, with convolutions that repeat, and puts its state in the global generator.

    The state object itself is swapped, and not just its values: a CUDA graph stays tied to the one it was captured
    with, and runs that replay at the same time must not share it.
    """
    cudnn = torch.backends.cudnn
    with torch.cuda.device(generator.device):
        index = torch.cuda.current_device()  # This starts CUDA, before which there are no default generators.
        default = torch.cuda.default_generators[index]
        previous = default.graphsafe_get_state()
        flags = (cudnn.deterministic, cudnn.benchmark)
        default.graphsafe_set_state(generator)
        cudnn.deterministic = True
        cudnn.benchmark = False
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = flags
            default.graphsafe_set_state(previous)


def _exchange(device: torch.device, state: Tensor) -> Tensor:
    if device.type == "cpu":
        previous = torch.get_rng_state()
        torch.set_rng_state(state)
    else:
        previous = torch.cuda.get_rng_state(device)
        torch.cuda.set_rng_state(state, device)
    return previous
