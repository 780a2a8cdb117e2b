"""The image encoders as torch modules, so that a model can take raw pixels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.data.image_networks import Resizing, Tower

_WHITE = 255
_CUBIC_SHARPNESS = -0.5  # Pillow's choice.


class Resize(nn.Module):
    """Resamples images of shape (n, channels, height, width), with values up to 255, as Pillow does."""

    def __init__(self, resizing: Resizing) -> None:
        super().__init__()
        self.resizing = resizing

    def forward(self, images: Tensor) -> Tensor:
        resizing = self.resizing
        rows = torch.arange(images.shape[2], device=images.device)
        columns = torch.arange(images.shape[3], device=images.device)
        shorter = (torch.minimum(rows[-1], columns[-1]) + 1).double()
        across = self._weights(columns, resizing.width, shorter)
        down = self._weights(rows, resizing.height, shorter)
        narrowed = (images.float() @ across.T).round().clamp(0, _WHITE)
        return (down @ narrowed).round().clamp(0, _WHITE)

    def _weights(self, positions: Tensor, size: int, shorter: Tensor) -> Tensor:
        """What each old pixel along one side gives to each of `size` new ones, shape (size, positions)."""
        resizing = self.resizing
        length = (positions[-1] + 1).double()
        scaled = math.floor(size / resizing.share) * length / (shorter if resizing.keeps_shape else length)
        scaled = scaled.floor() if resizing.in_whole_pixels else scaled
        start = (scaled - size) / 2
        start = start.round() if resizing.in_whole_pixels else start
        step = length / scaled
        centres = (torch.arange(size, device=positions.device).double() + start + 0.5) * step
        distances = ((positions.double() + 0.5 - centres[:, None]) / step.clamp(min=1)).abs().float()
        weights = (1 - distances).clamp(min=0) if resizing.filter == "bilinear" else _cubic(distances)
        return weights / weights.sum(1, keepdim=True)


def _cubic(distances: Tensor) -> Tensor:
    near = ((_CUBIC_SHARPNESS + 2) * distances - (_CUBIC_SHARPNESS + 3)) * distances * distances + 1
    far = (((distances - 5) * distances + 8) * distances - 4) * _CUBIC_SHARPNESS
    return torch.where(distances < 1, near, torch.where(distances < 2, far, 0))


class BackboneFeatures(nn.Module):
    """From images of any size, shape (n, 1 or 3, height, width), as bytes or as floats in [0, 1]."""

    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.resize = Resize(tower.resizing)
        self.network = tower.network
        device = next(tower.network.parameters()).device
        self.mean = nn.Buffer(torch.tensor(tower.mean, device=device).view(3, 1, 1))
        self.spread = nn.Buffer(torch.tensor(tower.spread, device=device).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images * _WHITE).round() if images.is_floating_point() else images
        features = self.network((self.resize(pixels) / _WHITE - self.mean) / self.spread)
        return F.normalize(features) * math.sqrt(features.shape[1])
