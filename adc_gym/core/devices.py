"""Choosing a device and a precision."""

import torch

from adc_gym.errors import InputError
from adc_gym.hardware import device_name, has_bfloat16, is_auto

CPU = torch.device("cpu")
_CAN_TRAIN = ("cpu", "cuda")
# Casting costs a GPU more launches, and a smaller network waits on those and not on arithmetic.
_LEAST_BFLOAT16_WEIGHTS = 1_000_000


def choose_device(device: str | torch.device | None, *, suits_gpu: bool = True) -> torch.device:
    """The device that was asked for, checked. `auto` is CUDA if there is one and the work `suits_gpu`."""
    if device is None or is_auto(device):
        return torch.device(device_name(device)) if suits_gpu else CPU
    if str(device).partition(":")[0] not in _CAN_TRAIN:
        raise InputError(f"cannot use device {device!r}: training needs cpu, cuda or cuda:N; auto chooses among them")
    try:
        chosen = torch.device(device)
        torch.zeros(1, device=chosen).cpu()
    except (RuntimeError, AssertionError) as error:  # A CPU build asserts on "cuda".
        raise InputError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from error
    return chosen


def bfloat16_is_faster(device: torch.device, num_weights: int = 0) -> bool:
    """It needs hardware that has it, and on a GPU also a large network."""
    return (device.type == "cpu" or num_weights >= _LEAST_BFLOAT16_WEIGHTS) and has_bfloat16(device)
