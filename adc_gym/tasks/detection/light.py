"""The default detector: a small anchor-free head on a pretrained MobileNetV3.

Each cell of three feature maps gives class scores and its distances to the four sides of a box. The cells that predict
a box best are trained to find it (as in Feng et al., 2021), with their overlap as the score (Li et al., 2020).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms, generalized_box_iou_loss

from adc_gym.data.boxes.box import CROWD
from adc_gym.errors import import_extra
from adc_gym.tasks.detection.detector import MEAN, SPREAD, Detector, padded
from adc_gym.tasks.detection.scores import overlap, trimmed

_CELLS_PER_BOX = 6
_PRIOR = -4.0  # The logit that scores start from.
_LEAST_SCORE, _CANDIDATES, _DUPLICATE = 0.02, 500, 0.5


def _block(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class LightDetector(Detector):
    backbone_name = "mobilenetv3_large_100.ra_in1k"

    def __init__(self, num_classes: int, widths: tuple[int, ...] = (48, 96, 128)) -> None:
        super().__init__()
        timm = import_extra("timm", "images")
        self.backbone = timm.create_model(self.backbone_name, features_only=True, out_indices=(2, 3, 4))
        above = [*widths[1:], 0]
        sizes = zip(self.backbone.feature_info.channels(), above, widths, strict=True)
        self.levels = nn.ModuleList(
            nn.Sequential(_block(a + b, width, 1), _block(width, width, 3)) for a, b, width in sizes
        )
        self.heads = nn.ModuleList(nn.Linear(width, 4 + num_classes) for width in widths)
        self.mean, self.spread = (nn.Buffer(torch.tensor(each).view(3, 1, 1)) for each in (MEAN, SPREAD))

    def body(self) -> nn.Module:
        return self.backbone

    def embed_items(self, images: Tensor) -> Tensor:
        return self._maps(images)[-1].mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        boxes, logits, _ = self._cells(images)
        scores, index = logits.flatten(1).sigmoid().topk(min(_CANDIDATES, logits[0].numel()))
        codes, cells = index % logits.shape[2], index // logits.shape[2]
        rows = torch.cat([boxes.take_along_dim(cells[..., None], 1), codes[..., None], scores[..., None]], 2)
        likely = [each[each[:, 5] > _LEAST_SCORE] for each in rows]
        return padded([each[batched_nms(each[:, :4], each[:, 5], each[:, 4], _DUPLICATE)] for each in likely])

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        boxes, logits, grid = self._cells(images)
        wanted, positive = _assign(boxes.detach(), logits.detach(), grid, trimmed(labels))
        quality = overlap(boxes.detach(), wanted) * positive
        targets = torch.zeros_like(logits).scatter_(2, wanted[..., 4:5].long().clamp(min=0), quality[..., None])
        naming = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        naming = (naming * (logits.sigmoid() - targets).square()).sum((1, 2))
        placing = (generalized_box_iou_loss(boxes, wanted[..., :4], eps=1e-9) * positive).sum(1)
        return (2 * naming + placing) / positive.sum(1).clamp(min=_CELLS_PER_BOX)

    def _maps(self, images: Tensor) -> list[Tensor]:
        """A CPU takes two images at a time, since allocating the early maps of more nearly doubles its time."""
        images = ((images - self.mean) / self.spread).contiguous(memory_format=torch.channels_last)
        parts = [self.backbone(each) for each in images.split(2 if images.is_cpu else len(images))]
        return [torch.cat(level) for level in zip(*parts, strict=True)]

    def _cells(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes (n, cells, 4), logits (n, cells, classes), and each cell's centre and size (cells, 4)."""
        outputs, grids, above = [], [], None
        for features, level, head in reversed(list(zip(self._maps(images), self.levels, self.heads, strict=True))):
            height, width = features.shape[2:]
            above = level(
                features if above is None else torch.cat([features, F.interpolate(above, (height, width))], 1)
            )
            outputs.append(head(above.permute(0, 2, 3, 1)).flatten(1, 2))
            rows, columns = ((torch.arange(side, device=images.device) + 0.5) / side for side in (height, width))
            centres = torch.cartesian_prod(rows, columns).flip(1)
            grids.append(torch.cat([centres, (2 * centres[0]).expand_as(centres)], 1))
        raw, grid = torch.cat(outputs, 1), torch.cat(grids)
        reach = raw[..., :4].clamp(max=5).exp() * 1.5 * grid[:, 2:].repeat(1, 2)
        return torch.cat([grid[:, :2] - reach[..., :2], grid[:, :2] + reach[..., 2:]], 2), raw[..., 4:] + _PRIOR, grid


def _assign(boxes: Tensor, logits: Tensor, grid: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The label that each cell should give, shape (n, cells, 6), and whether it should give one."""
    true = labels[:, :, None]
    distance = (grid[:, :2] - (true[..., :2] + true[..., 2:4]) / 2).abs()
    # A box smaller than a cell of the finest map still gets the cells around it.
    inside = (distance <= torch.maximum((true[..., 2:4] - true[..., :2]) / 2, 0.75 * grid[-1, 2:])).all(3)
    inside &= (true[..., 4] >= 0) & (true[..., 5] != CROWD)
    overlaps = overlap(boxes[:, None], true) * inside
    scores = logits.sigmoid().transpose(1, 2).take_along_dim(labels[..., 4:5].long().clamp(min=0), 1)
    best = (overlaps * scores**0.15).topk(min(_CELLS_PER_BOX, len(grid))).indices
    claim, owner = torch.zeros_like(overlaps).scatter_(2, best, overlaps.gather(2, best)).max(1)
    return labels.take_along_dim(owner[..., None], 1), claim > 0
