"""torchvision's detectors behind our `Detector` methods."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection, get_model, list_models
from torchvision.ops import FrozenBatchNorm2d

from adc_gym.data.boxes.box import CLASS, CORNERS
from adc_gym.data.patches import MEAN, MOBILENET, SPREAD
from adc_gym.errors import InputError
from adc_gym.tasks.detection.detector import Detector, padded
from adc_gym.tasks.detection.scores import learnt

NAMES = [name for name in list_models(detection) if not name.startswith(("keypoint", "mask"))]
_BACKBONES = {"vgg16": "vgg16.tv_in1k", "mobilenet": MOBILENET, "resnet50": "resnet50.a1_in1k"}
_HARD_NEGATIVES = 8
_NEGATIVES_PER_POSITIVE = 3  # As SSD mines them.
_BACKGROUND = 0


class TorchvisionDetector(Detector):
    """torchvision counts the background as class 0, and gives one loss per batch, which this takes apart."""

    def __init__(self, model: Any, backbone_name: str | None = None) -> None:
        super().__init__()
        if not hasattr(model, "transform") or not hasattr(model, "backbone"):
            raise InputError(f"the model must be one of torchvision's detectors, not {type(model).__name__}")
        self.model = model
        self.backbone_name = backbone_name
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
        batch, _ = self.model.transform(list(images))
        features = self.model.backbone(batch.tensors)
        maps = [features] if isinstance(features, Tensor) else features.values()
        return torch.cat([each.mean((2, 3)) for each in maps], 1)

    def forward(self, images: Tensor) -> Tensor:
        scale = _scale(images)
        found = []
        for prediction in self.model(list(images)):
            rows = torch.column_stack([prediction["boxes"] / scale, prediction["labels"] - 1, prediction["scores"]])
            found.append(rows[rows[:, CLASS] >= 0])
        return padded(found)

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        scale = _scale(images)
        targets = []
        for rows in labels:
            kept = rows[learnt(rows)]
            targets.append({"boxes": kept[:, CORNERS] * scale, "labels": kept[:, CLASS].long() + 1})
        if hasattr(self.model, "compute_loss"):
            return self.model(list(images), targets)["images"]
        # A second stage mixes the images of a batch, so they go through one at a time.
        losses = [_total(self.model([image], [target])) for image, target in zip(images, targets, strict=True)]
        return torch.stack(losses)


def _total(losses: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(losses.values())).sum()


def _scale(images: Tensor) -> Tensor:
    """What turns corners from shares of the image into pixels."""
    height, width = images.shape[2:]
    return images.new_tensor([width, height, width, height])


def _loss_per_image(model: Any, targets: list[Any], outputs: dict[str, Tensor], *more: list[Any]) -> dict[str, Tensor]:
    losses = []
    for index, target in enumerate(targets):
        own = {name: values[index : index + 1] for name, values in outputs.items()}
        rest = [each[index : index + 1] if isinstance(each[0], Tensor) else each for each in more]
        loss = _total(type(model).compute_loss(model, [target], own, *rest))
        if isinstance(model, detection.ssd.SSD) and not len(target["boxes"]):
            # SSD mines negatives per positive, so it would learn nothing from an empty frame.
            log_background = own["cls_logits"][0].log_softmax(1)[:, _BACKGROUND]
            hardest = log_background.topk(_HARD_NEGATIVES, largest=False).values
            loss = loss - _NEGATIVES_PER_POSITIVE * hardest.mean()
        losses.append(loss)
    return {"images": torch.stack(losses)}


def named(name: str, num_classes: int, image_size: int) -> TorchvisionDetector:
    """SSD has a fixed input size; the others work at ours."""
    sizes = {} if name.startswith("ssd") else {"min_size": image_size, "max_size": image_size}
    model = get_model(
        name, weights_backbone=None, num_classes=num_classes + 1, image_mean=MEAN, image_std=SPREAD, **sizes
    )
    backbone_name = next(full for short, full in _BACKBONES.items() if short in name)
    detector = TorchvisionDetector(model, backbone_name)
    for layer in detector.body().modules():
        if isinstance(layer, nn.BatchNorm2d | FrozenBatchNorm2d):
            layer.eps = 1e-5  # As timm's weights were trained.
    return detector
