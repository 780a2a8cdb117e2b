"""What it means to do well on an image with boxes."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.tasks.detection.scores import area, errors, image_losses, mean_average_precision
from adc_gym.tasks.objectives import Loss, Metric, Objective

_ZOOM = 1.5  # In or out, at most.
_LEAST_VISIBLE = 0.25  # A box with less of it left in the frame is dropped.


@dataclass(frozen=True)
class Detection(Objective):
    """The model is a `Detector`. It trains on its own loss, and is judged by its detections alone."""

    metric: Metric = Metric("mAP@50", mean_average_precision)
    loss: Loss = image_losses
    classes: tuple[str, ...] = ()

    kind = "detection"
    usual_picker = "box-entropy"

    def training_losses(self, model: Any, inputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return model.losses(inputs, labels)

    def assess(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return errors(outputs, labels)

    def chance_losses(self, outputs: Tensor, labels: Tensor, others: Tensor) -> None:
        return None

    def confidences(self, outputs: Tensor) -> Tensor:
        return outputs[..., 5]

    def vary(self, inputs: Tensor, labels: Tensor, generator: torch.Generator, mirror: bool) -> tuple[Tensor, Tensor]:
        """Zoom, shift and brighten each image by its own draw."""
        draws = 2 * torch.rand((len(inputs), 6), generator=generator, device=inputs.device) - 1
        zoom = _ZOOM ** draws[:, :1] * 1.1 ** torch.cat([draws[:, 1:2], -draws[:, 1:2]], 1)
        shift = draws[:, 2:4] * ((zoom - 1).abs() + 0.1)  # The frame spans -1 to 1.
        if mirror:
            zoom[:, 0] *= torch.where(draws[:, 4] < 0, -1, 1)
        back = torch.cat([torch.diag_embed(1 / zoom), (-shift / zoom)[..., None]], 2)
        grid = F.affine_grid(back, list(inputs.shape), align_corners=False)
        images = F.grid_sample(inputs - 0.45, grid, align_corners=False).add_(0.45)
        images = images.mul_(1.25 ** draws[:, 5, None, None, None]).clamp_(0, 1)

        corners = (2 * labels[..., :4].unflatten(2, (2, 2)) - 1) * zoom[:, None, None] + shift[:, None, None]
        moved = (corners.sort(2).values.flatten(2) + 1) / 2
        visible = moved.clamp(0, 1)
        codes = labels[..., 4].where(area(visible) > _LEAST_VISIBLE * area(moved), -1)
        return images, torch.cat([visible, codes[..., None], labels[..., 5:]], 2)
