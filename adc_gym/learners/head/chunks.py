"""Working through many items a few at a time, so that memory stays bounded."""

import torch


def chunks(num_items: int, size: int) -> list[slice]:
    """A graph that is being exported takes any number of items, so it gets them all at once."""
    if torch.compiler.is_exporting():
        return [slice(None)]
    return [slice(start, start + size) for start in range(0, max(num_items, 1), size)]
