"""What all detectors share: their methods, and a pretrained backbone that stays frozen until it is thawed."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from adc_gym.data.backbones import loading
from adc_gym.data.boxes.box import CLASS, CORNERS, NUM_COLUMNS, PADDING, SCORE

MOST_DETECTIONS = 100
_LAYERS = nn.Conv2d | nn.BatchNorm2d | FrozenBatchNorm2d


class Detector(nn.Module):
    """`forward` maps images in [0, 1] to detections of shape (n, 100, 6), surest first.

    Attributes:
        backbone_name: The timm model whose weights the backbone starts from.
    """

    backbone_name: str | None = None

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        """The training loss of each image."""
        raise NotImplementedError

    def embed_items(self, images: Tensor) -> Tensor:
        """A vector for each image."""
        raise NotImplementedError

    def body(self) -> nn.Module:
        """The layers that pretrained weights go into, in the order of the timm model."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Copy and freeze layer after layer for as long as the shapes agree. timm's files are not pickles."""
        if self.backbone_name is None:
            return
        import timm  # It takes seconds.

        with loading("image", self.backbone_name):
            trained = timm.create_model(self.backbone_name, pretrained=True)
        for source, target in zip(_layers(trained), _layers(self.body()), strict=False):
            if source.weight.shape != target.weight.shape:
                break
            target.load_state_dict(source.state_dict())
            target.requires_grad_(False)

    def thaw(self) -> None:
        self.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        """The backbone keeps its statistics, since a few images from one camera would spoil them."""
        super().train(mode)
        if self.backbone_name:
            self.body().eval()
        return self


def _layers(model: nn.Module) -> list:
    return [module for module in model.modules() if isinstance(module, _LAYERS)]


@torch.no_grad()
def padded(found: Sequence[Tensor]) -> Tensor:
    """Each image's rows of (left, top, right, bottom, class, score) as one tensor."""
    outputs = found[0].new_zeros((len(found), MOST_DETECTIONS, NUM_COLUMNS))
    outputs[..., CLASS] = PADDING
    for output, rows in zip(outputs, found, strict=True):
        finite = rows[rows.isfinite().all(1)]
        order = finite[:, SCORE].argsort(descending=True, stable=True)
        surest = finite[order[:MOST_DETECTIONS]]
        surest[:, CORNERS] = surest[:, CORNERS].clamp(0, 1)
        output[: len(surest)] = surest
    return outputs
