"""What this machine can compute on."""

import torch


def is_auto(device: str | torch.device | None) -> bool:
    return device is None or device == "auto"


def device_name(device: str | torch.device | None) -> str:
    """`auto` is CUDA if there is one. Any other is taken as it is, since it may be for another machine."""
    if is_auto(device):
        return "cuda" if torch.cuda.is_available() else "cpu"
    return str(device)


def is_cpu(device: str) -> bool:
    return torch.device(device).type == "cpu"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in it without emulation."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)
