"""Maps of pretrained features for detection, with one vector for each patch of an image.

DINOv2 (Oquab et al., 2024) says what a patch shows. The early layers of a MobileNetV3 add the fine detail that small
objects need. A map is stored as signed bytes, so it takes about as much room as the image's pixels.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from adc_gym.data.backbones import Backbone, Network, choose_dtype, loading
from adc_gym.data.feature_rows import FeatureRows
from adc_gym.data.image_backbones import image_content
from adc_gym.data.images import ImageColumn
from adc_gym.hardware import device_name, is_cpu

DINOV2 = "timm/vit_small_patch14_dinov2.lvd142m"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
# ImageNet's mean and standard deviation per channel, which all backbones of detectors were trained with.
MEAN = (0.485, 0.456, 0.406)
SPREAD = (0.229, 0.224, 0.225)

# A map's channels in order: DINOv2's, MobileNet's at the same grid, and its finer ones for each quarter of a patch.
NUM_SEMANTIC = 384
NUM_COARSE = 112
NUM_FINE = 40
NUM_CHANNELS = NUM_SEMANTIC + NUM_COARSE + 4 * NUM_FINE
STEPS_PER_UNIT = 16  # A stored byte is a standardised feature times this.

_PATCH_SIDE = 14
_MOBILENET_STAGES = (2, 3)
_MOBILENET_STRIDE = 16  # Of the later stage.
_LARGEST_BYTE = 127
_GPU_BATCH_SIZE = 16


class PatchFeatures(nn.Module):
    """From images of any size, as bytes or as floats in [0, 1], to maps of shape (n, NUM_CHANNELS, grid, grid)."""

    def __init__(self, model: str, grid: int) -> None:
        super().__init__()
        import timm  # It takes seconds.

        self.grid = grid
        with loading("image", model):
            transformer: Any = timm.create_model(model.removeprefix("timm/"), True, img_size=grid * _PATCH_SIDE)
        with loading("image", MOBILENET):
            mobilenet: Any = timm.create_model(MOBILENET, True)
        self.transformer = transformer
        self.mobilenet = mobilenet.to(memory_format=torch.channels_last)
        self.mean = nn.Buffer(torch.tensor(MEAN).view(3, 1, 1))
        self.spread = nn.Buffer(torch.tensor(SPREAD).view(3, 1, 1))
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        pixels = images if images.is_floating_point() else images / 255
        tokens = self.transformer.forward_features(self._resized(pixels, _PATCH_SIDE))
        semantic = tokens[:, self.transformer.num_prefix_tokens :].transpose(1, 2).unflatten(2, (self.grid, self.grid))
        fine, coarse = self.mobilenet.forward_intermediates(
            self._resized(pixels, _MOBILENET_STRIDE), _MOBILENET_STAGES, stop_early=True, intermediates_only=True
        )
        maps = torch.cat([_standardised(semantic), _standardised(coarse), F.pixel_unshuffle(_standardised(fine), 2)], 1)
        return (maps * STEPS_PER_UNIT).round().clamp(-_LARGEST_BYTE, _LARGEST_BYTE).to(torch.int8)

    def _resized(self, pixels: Tensor, stride: int) -> Tensor:
        resized = F.interpolate(pixels, self.grid * stride, mode="bilinear", antialias=True)
        return ((resized - self.mean) / self.spread).to(self.mean.dtype, memory_format=torch.channels_last)


def _standardised(maps: Tensor) -> Tensor:
    """Each patch over its channels."""
    return F.layer_norm(maps.float().movedim(1, 3), maps.shape[1:2]).movedim(3, 1)


def grid_size(image_size: int) -> int:
    """The patches along each side."""
    return round(image_size / _PATCH_SIDE)


class PatchRows:
    """Maps by id. Each image is encoded when it is first asked for, and with `keep` stays in the feature cache."""

    def __init__(self, images: ImageColumn, model: str, image_size: int, device: str | None, *, keep: bool) -> None:
        self.images = images
        self._grid = grid_size(image_size)
        self._rows = FeatureRows(_PatchBackbone(model, self._grid, device), images, keep=keep)

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        return self._rows[ids].reshape(len(ids), self._grid, self._grid, NUM_CHANNELS).transpose(0, 3, 1, 2)


class _PatchBackbone(Backbone):
    stored_as = np.dtype(np.int8)

    def __init__(self, model: str, grid: int, device: str | None) -> None:
        self.name = f"{model}-patches@{grid}"
        self.device = device_name(device)
        self._model = model
        self._grid = grid

    @property
    def identity(self) -> str:
        return f"patches {self._model} {MOBILENET} {self._grid}"

    @property
    def dtype(self) -> torch.dtype:
        return choose_dtype(self._model, self.device)

    def content(self, items: ImageColumn, row: int) -> bytes:
        return image_content(items, row)

    def load(self) -> Network:
        return _load(self._model, self._grid, self.device, self.dtype)


class _PatchNetwork(Network):
    """An image's features are its map, patch by patch."""

    def __init__(self, model: str, grid: int, device: str, dtype: torch.dtype) -> None:
        self._features = PatchFeatures(model, grid).to(device, dtype)
        self._device = device
        self._side = grid * _MOBILENET_STRIDE
        self.width = grid * grid * NUM_CHANNELS

    def group(self, items: ImageColumn, rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
        return [(rows, 1 if is_cpu(self._device) else _GPU_BATCH_SIZE)]

    def embed(self, items: ImageColumn, rows: np.ndarray, batch_size: int) -> np.ndarray:
        batch = np.zeros((batch_size, self._side, self._side, 3), np.uint8)
        for index, row in enumerate(rows):
            resized = items.read(row, self._side).resize((self._side, self._side), Image.Resampling.BILINEAR)
            batch[index] = np.asarray(resized)
        maps = self._features(torch.from_numpy(batch).to(self._device).movedim(3, 1))
        return maps[: len(rows)].movedim(1, 3).flatten(1).cpu().numpy()


_load = cache(_PatchNetwork)
