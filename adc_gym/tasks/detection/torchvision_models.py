"""torchvision's detectors behind our `Detector` methods."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection, get_model, list_models
from torchvision.ops import FrozenBatchNorm2d

from adc_gym.data.boxes.box import CROWD
from adc_gym.errors import InputError
from adc_gym.tasks.detection.detector import MEAN, SPREAD, Detector, padded

NAMES = [name for name in list_models(detection) if not name.startswith(("keypoint", "mask"))]
_BACKBONES = {"vgg16": "vgg16.tv_in1k", "mobilenet": "mobilenetv3_large_100.ra_in1k", "resnet50": "resnet50.a1_in1k"}
_HARD_NEGATIVES = 8


class TorchvisionDetector(Detector):
    """torchvision counts the background as class 0, and gives one loss per batch, which this takes apart."""

    def __init__(self, model: Any, backbone_name: str | None = None) -> None:
        super().__init__()
        if not hasattr(model, "transform") or not hasattr(model, "backbone"):
            raise InputError(f"the model must be one of torchvision's detectors, not {type(model).__name__}")
        self.model, self.backbone_name = model, backbone_name
        if hasattr(model, "compute_loss"):
            model.compute_loss = partial(_loss_per_image, model)

    def body(self) -> nn.Module:
        backbone = self.model.backbone
        if hasattr(backbone, "body"):
            return backbone.body
        if isinstance(backbone, detection.ssd.SSDFeatureExtractorVGG):
            return nn.Sequential(backbone.features, backbone.extra[0][:7])  # The fifth block is among the extras.
        return nn.Sequential(backbone.features[0], backbone.features[1][0][0])  # SSDlite's own tail is narrower.

    def embed_items(self, images: Tensor) -> Tensor:
        maps = self.model.backbone(self.model.transform(list(images))[0].tensors)
        return torch.cat([each.mean((2, 3)) for each in ([maps] if isinstance(maps, Tensor) else maps.values())], 1)

    def forward(self, images: Tensor) -> Tensor:
        scale, found = _scale(images), self.model(list(images))
        rows = [torch.column_stack([each["boxes"] / scale, each["labels"] - 1, each["scores"]]) for each in found]
        return padded([each[each[:, 4] >= 0] for each in rows])

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        kept = [rows[(rows[:, 4] >= 0) & (rows[:, 5] != CROWD)] for rows in labels]
        targets = [{"boxes": rows[:, :4] * _scale(images), "labels": rows[:, 4].long() + 1} for rows in kept]
        if hasattr(self.model, "compute_loss"):
            return self.model(list(images), targets)["images"]
        # A second stage mixes the images of a batch, so they go through one at a time.
        return torch.stack([_total(self.model([a], [b])) for a, b in zip(images, targets, strict=True)])


def _total(losses: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(losses.values())).sum()


def _scale(images: Tensor) -> Tensor:
    return images.new_tensor([images.shape[3], images.shape[2]] * 2)


def _loss_per_image(model: Any, targets: list[Any], outputs: dict[str, Tensor], *more: list[Any]) -> dict[str, Tensor]:
    losses = []
    for index, target in enumerate(targets):
        own = {name: values[index : index + 1] for name, values in outputs.items()}
        rest = [each[index : index + 1] if isinstance(each[0], Tensor) else each for each in more]
        loss = _total(type(model).compute_loss(model, [target], own, *rest))
        if isinstance(model, detection.ssd.SSD) and not len(target["boxes"]):
            # SSD mines three negatives per positive, so it would learn nothing from an empty frame.
            loss = loss - 3 * own["cls_logits"][0].log_softmax(1)[:, 0].topk(_HARD_NEGATIVES, largest=False)[0].mean()
        losses.append(loss)
    return {"images": torch.stack(losses)}


def named(name: str, num_classes: int, image_size: int) -> Detector:
    """SSD has a fixed input size; the others work at ours."""
    sizes = {} if name.startswith("ssd") else {"min_size": image_size, "max_size": image_size}
    model = get_model(
        name, weights_backbone=None, num_classes=num_classes + 1, image_mean=MEAN, image_std=SPREAD, **sizes
    )
    detector = TorchvisionDetector(model, next(full for short, full in _BACKBONES.items() if short in name))
    for layer in detector.body().modules():
        if isinstance(layer, nn.BatchNorm2d | FrozenBatchNorm2d):
            layer.eps = 1e-5  # As timm's weights were trained.
    return detector
