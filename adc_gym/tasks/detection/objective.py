"""What it means to do well on an image with boxes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.data.boxes.box import CLASS, CORNERS, FLAG, PADDING, SCORE
from adc_gym.tasks.detection.scores import area, errors, image_losses, mean_average_precision
from adc_gym.tasks.metrics import Metric
from adc_gym.tasks.objectives import Loss, Objective

_ZOOM = 1.5  # In or out, at most.
_STRETCH = 1.1  # One side grows and the other shrinks by this factor, at most.
_SHIFT = 0.1  # Beyond the room that zooming makes. The frame spans -1 to 1.
_BRIGHTEN = 1.25  # Or darken, at most.
_GREY = 0.45  # Fills the frame where the image no longer does.
_LEAST_VISIBLE = 0.25  # A box with less of it left in the frame is dropped.


@dataclass(frozen=True)
class Detection(Objective):
    """The model is a `Detector`. It trains on its own loss, and is judged by its detections alone.

    Attributes:
        least_objects: A class with fewer among a source's test images is left out of that source's mAP.
    """

    metric: Metric = Metric("mAP@50", mean_average_precision)
    loss: Loss = image_losses
    classes: tuple[str, ...] = ()
    least_objects: int = 1

    kind = "detection"
    usual_picker = "box-entropy"

    @property
    def has_beliefs(self) -> bool:
        return True

    def scoring_classes_with(self, least_objects: int) -> "Detection":
        metric = Metric(self.metric.name, partial(mean_average_precision, least_objects=least_objects))
        return replace(self, metric=metric, least_objects=least_objects)

    def training_losses(self, model: Any, inputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return model.losses(inputs, labels)

    def assess(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return errors(outputs, labels)

    def constant_outputs(self, known: Tensor, labels: Tensor) -> Tensor:
        """No detections."""
        outputs = torch.zeros_like(labels[:, :1])
        outputs[..., CLASS] = PADDING
        return outputs

    def chance_losses(self, outputs: Tensor, labels: Tensor, bought: Tensor) -> None:
        return None

    def confidences(self, outputs: Tensor) -> Tensor:
        return outputs[..., SCORE]

    def vary(self, inputs: Tensor, labels: Tensor, generator: torch.Generator, mirror: bool) -> tuple[Tensor, Tensor]:
        """Zoom, shift and brighten each image by its own draw. Cached maps are left alone, since moving them hurts."""
        if not inputs.is_floating_point():
            return inputs, labels
        draws = 2 * torch.rand((len(inputs), 6), generator=generator, device=inputs.device) - 1
        zoom_draw, stretch_draw, shift_draws, mirror_draw, brightness_draw = draws.split([1, 1, 2, 1, 1], 1)
        stretch = _STRETCH ** torch.cat([stretch_draw, -stretch_draw], 1)
        zoom = _ZOOM**zoom_draw * stretch  # Along x and y.
        shift = shift_draws * ((zoom - 1).abs() + _SHIFT)
        if mirror:
            zoom[:, :1] *= torch.where(mirror_draw < 0, -1, 1)
        brightness = _BRIGHTEN ** brightness_draw[..., None, None]
        images = _move_images(inputs, zoom, shift).mul_(brightness).clamp_(0, 1)
        return images, _move_boxes(labels, zoom, shift)


def _move_images(images: Tensor, zoom: Tensor, shift: Tensor) -> Tensor:
    inverse = torch.cat([torch.diag_embed(1 / zoom), (-shift / zoom)[..., None]], 2)
    grid = F.affine_grid(inverse, list(images.shape), align_corners=False)
    return F.grid_sample(images - _GREY, grid, align_corners=False).add_(_GREY)


def _move_boxes(labels: Tensor, zoom: Tensor, shift: Tensor) -> Tensor:
    points = 2 * labels[..., CORNERS].unflatten(2, (2, 2)) - 1  # Two corners of (x, y), from -1 to 1.
    points = points * zoom[:, None, None] + shift[:, None, None]
    points = points.sort(2).values  # Mirroring swaps left and right.
    moved = (points.flatten(2) + 1) / 2
    visible = moved.clamp(0, 1)
    kept = area(visible) > _LEAST_VISIBLE * area(moved)
    classes = labels[..., CLASS].where(kept, PADDING)
    return torch.cat([visible, classes[..., None], labels[..., FLAG, None]], 2)
