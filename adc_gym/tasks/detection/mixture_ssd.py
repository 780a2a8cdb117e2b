"""SSD with a mixture head, as Choi et al. (2021) built it."""

from typing import Any

from torch import Tensor, nn
from torchvision.models.detection.ssd import SSDClassificationHead

from adc_gym.tasks.detection.mixture import Mixture, MixtureDetector, mixtures, num_outputs
from adc_gym.tasks.detection.torchvision_models import TorchvisionDetector, named

_SIDE = 300


class MixtureSsd(MixtureDetector):
    """It takes over a plain SSD, with its backbone and anchors, and replaces the last layers."""

    def __init__(self, plain: TorchvisionDetector, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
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

    def mixtures_and_anchors(self, images: Tensor) -> tuple[Mixture, Mixture, Tensor]:
        batch, _ = self.ssd.transform(list(images))
        features = self.ssd.backbone(batch.tensors)
        maps = [features] if isinstance(features, Tensor) else list(features.values())
        anchors = self.ssd.anchor_generator(batch, maps)[0] / batch.tensors.shape[-1]  # The input is a square.
        return *mixtures(self.ssd.head(maps), self.num_classes), anchors


def ssd300(num_classes: int) -> MixtureSsd:
    return MixtureSsd(named("ssd300_vgg16", num_classes, _SIDE), num_classes)
