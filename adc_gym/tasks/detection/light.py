"""The detector `light`: a small anchor-free head on a pretrained MobileNetV3. It reads pixels, so it can be thawed."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.data.patches import MEAN, MOBILENET, SPREAD
from adc_gym.tasks.detection.cells import NUM_SIDES, Cells, block
from adc_gym.tasks.detection.detector import Detector

_CPU_BATCH_SIZE = 2


class LightDetector(Detector):
    backbone_name = MOBILENET

    def __init__(self, num_classes: int, widths: tuple[int, ...] = (48, 96, 128)) -> None:
        super().__init__()
        import timm  # It takes seconds.

        backbone: Any = timm.create_model(MOBILENET, features_only=True, out_indices=(2, 3, 4))
        self.backbone = backbone
        self.levels = nn.ModuleList()
        coarser_widths = [*widths[1:], 0]  # Each level also reads the output of the next coarser one.
        for channels, coarser_width, width in zip(
            backbone.feature_info.channels(), coarser_widths, widths, strict=True
        ):
            self.levels.append(nn.Sequential(block(channels + coarser_width, width, 1), block(width, width, 3)))
        self.heads = nn.ModuleList(nn.Linear(width, NUM_SIDES + num_classes) for width in widths)
        self.mean = nn.Buffer(torch.tensor(MEAN).view(3, 1, 1))
        self.spread = nn.Buffer(torch.tensor(SPREAD).view(3, 1, 1))

    def body(self) -> nn.Module:
        return self.backbone

    def embed_items(self, images: Tensor) -> Tensor:
        return self._maps(images)[-1].mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        return self._cells(images).detections()

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        return self._cells(images).losses(labels)

    def _maps(self, images: Tensor) -> list[Tensor]:
        """A CPU takes two images at a time, since allocating the early maps of more nearly doubles its time."""
        images = ((images - self.mean) / self.spread).contiguous(memory_format=torch.channels_last)
        batch_size = _CPU_BATCH_SIZE if images.is_cpu else len(images)
        parts = [self.backbone(batch) for batch in images.split(batch_size)]
        return [torch.cat(level) for level in zip(*parts, strict=True)]

    def _cells(self, images: Tensor) -> Cells:
        outputs: list[Tensor] = []
        for features, level in reversed(list(zip(self._maps(images), self.levels, strict=True))):
            if outputs:
                features = torch.cat([features, F.interpolate(outputs[-1], features.shape[2:])], 1)
            outputs.append(level(features))
        return Cells.predicted(outputs, list(reversed(self.heads)))
