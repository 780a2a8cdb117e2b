"""SSD with a mixture head, as Choi et al. (2021) built it."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.ssd import SSDClassificationHead

from adc_gym.data.boxes.box import CLASS, CORNERS, CROWD, FLAG, NUM_COLUMNS, PADDING
from adc_gym.tasks.detection.mixture import MixtureDetector, num_outputs
from adc_gym.tasks.detection.scores import overlap
from adc_gym.tasks.detection.torchvision_models import TorchvisionDetector, named

_SIDE = 300


class MixtureSsd(MixtureDetector):
    """It takes over a plain SSD, with its backbone, anchors and matching, and replaces the last layers."""

    def __init__(self, plain: TorchvisionDetector, num_classes: int) -> None:
        super().__init__(num_classes)
        self.plain = plain
        self.backbone_name = plain.backbone_name
        channels = [layer.in_channels for layer in self.ssd.head.classification_head.module_list]
        anchors_per_cell = self.ssd.anchor_generator.num_anchors_per_location()
        self.ssd.head = SSDClassificationHead(channels, anchors_per_cell, num_outputs(num_classes))

    @property
    def ssd(self) -> Any:
        return self.plain.model

    def body(self) -> nn.Module:
        return self.plain.body()

    def embed_items(self, images: Tensor) -> Tensor:
        return self.plain.embed_items(images)

    def outputs_and_anchors(self, images: Tensor) -> tuple[Tensor, Tensor]:
        batch, _ = self.ssd.transform(list(images))
        features = self.ssd.backbone(batch.tensors)
        maps = [features] if isinstance(features, Tensor) else list(features.values())
        anchors = self.ssd.anchor_generator(batch, maps)[0]
        return self.ssd.head(maps), anchors / batch.tensors.shape[-1]  # The input is a square.

    def to_boxes(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        return self.ssd.box_coder.decode_single(offsets, anchors)

    def to_offsets(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        return self.ssd.box_coder.encode_single(boxes, anchors)

    def assign(self, labels: Tensor, anchors: Tensor) -> Tensor:
        assigned = labels.new_full((len(labels), len(anchors), NUM_COLUMNS), PADDING)
        for image, rows in enumerate(labels):
            true = rows[(rows[:, CLASS] >= 0) & (rows[:, FLAG] != CROWD)]
            if len(true):
                box_index = self.ssd.proposal_matcher(overlap(true[:, None, CORNERS], anchors))
                assigned[image] = torch.where(box_index[:, None] >= 0, true[box_index.clamp(min=0)], PADDING)
        return assigned


def ssd300(num_classes: int) -> MixtureSsd:
    return MixtureSsd(named("ssd300_vgg16", num_classes, _SIDE), num_classes)
