"""Choosing a device."""

import torch

from adc_gym.errors import InputError

CPU = torch.device("cpu")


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
