"""Batched image augmentation with a separate random draw for each image."""

import torch
from torch import Tensor


def is_image(inputs: Tensor) -> bool:
    """Batches of shape (n, 1 or 3, H, W) count as images."""
    return inputs.ndim == 4 and inputs.shape[1] in (1, 3)


def shift(images: Tensor, generator: torch.Generator) -> Tensor:
    """Move each image by up to a twelfth of its side, repeating the edge."""
    count, channels, height, width = images.shape

    def moved(side: int) -> Tensor:
        reach = side // 12
        offsets = torch.randint(-reach, reach + 1, (count, 1), generator=generator, device=images.device)
        return (torch.arange(side, device=images.device) + offsets).clamp_(0, side - 1)

    pixels = (moved(height) * width)[:, :, None] + moved(width)[:, None]
    return images.flatten(2).gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
