"""The default detector: a small anchor-free head on a pretrained MobileNetV3.

Each cell of three feature maps gives class scores and its distances to the four sides of a box. The cells that predict
a box best are trained to find it (as in Feng et al., 2021), with their overlap as the score (Li et al., 2020).
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms, generalized_box_iou_loss

from adc_gym.data.boxes.box import BOTTOM_RIGHT, CLASS, CORNERS, CROWD, FLAG, SCORE, TOP_LEFT
from adc_gym.tasks.detection.detector import MEAN, SPREAD, Detector, padded
from adc_gym.tasks.detection.scores import overlap, trimmed

# Predicting.
_NUM_SIDES = 4  # A head gives the log distance to each side of a box, and then the class logits.
_MOST_LOG_DISTANCE = 5
_DISTANCE_UNIT = 1.5  # In cells.
_PRIOR = -4.0  # The logit that scores start from.
_LEAST_SCORE = 0.02
_MOST_CANDIDATES = 500  # Per image, before non-maximum suppression.
_NMS_OVERLAP = 0.5
_CPU_BATCH_SIZE = 2

# Training.
_CELLS_PER_BOX = 6
_LEAST_RADIUS = 0.75  # In cells of the finest map. A box smaller than a cell still gets the cells around it.
_SCORE_EXPONENT = 0.15  # How much a cell's class score counts beside its overlap, when boxes choose their cells.
_CLASS_LOSS_WEIGHT = 2


class _Cells(NamedTuple):
    """The cells of all feature maps, coarsest first, and their predictions. Lengths are shares of the image."""

    boxes: Tensor  # (n, cells, 4)
    logits: Tensor  # (n, cells, classes)
    centres: Tensor  # (cells, 2): x and y.
    sizes: Tensor  # (cells, 2): width and height.


def _block(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class LightDetector(Detector):
    backbone_name = "mobilenetv3_large_100.ra_in1k"

    def __init__(self, num_classes: int, widths: tuple[int, ...] = (48, 96, 128)) -> None:
        super().__init__()
        import timm  # It takes seconds.

        backbone: Any = timm.create_model(self.backbone_name, features_only=True, out_indices=(2, 3, 4))
        self.backbone = backbone
        self.levels = nn.ModuleList()
        coarser_widths = [*widths[1:], 0]  # Each level also reads the output of the next coarser one.
        for channels, coarser_width, width in zip(
            backbone.feature_info.channels(), coarser_widths, widths, strict=True
        ):
            self.levels.append(nn.Sequential(_block(channels + coarser_width, width, 1), _block(width, width, 3)))
        self.heads = nn.ModuleList(nn.Linear(width, _NUM_SIDES + num_classes) for width in widths)
        self.mean = nn.Buffer(torch.tensor(MEAN).view(3, 1, 1))
        self.spread = nn.Buffer(torch.tensor(SPREAD).view(3, 1, 1))

    def body(self) -> nn.Module:
        return self.backbone

    def embed_items(self, images: Tensor) -> Tensor:
        return self._maps(images)[-1].mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        cells = self._cells(images)
        _, num_cells, num_classes = cells.logits.shape
        scores, index = cells.logits.flatten(1).sigmoid().topk(min(_MOST_CANDIDATES, num_cells * num_classes))
        classes = index % num_classes
        cell_index = index // num_classes
        boxes = cells.boxes.take_along_dim(cell_index[..., None], 1)
        found = []
        for candidates in torch.cat([boxes, classes[..., None], scores[..., None]], 2):
            likely = candidates[candidates[:, SCORE] > _LEAST_SCORE]
            kept = batched_nms(likely[:, CORNERS], likely[:, SCORE], likely[:, CLASS], _NMS_OVERLAP)
            found.append(likely[kept])
        return padded(found)

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        cells = self._cells(images)
        assigned, positive = _assign(cells, trimmed(labels))

        # The quality focal loss: a positive cell's target for its class is its overlap, and all other targets are 0.
        quality = overlap(cells.boxes.detach(), assigned) * positive
        targets = torch.zeros_like(cells.logits).scatter_(2, _class_index(assigned), quality[..., None])
        cross_entropy = F.binary_cross_entropy_with_logits(cells.logits, targets, reduction="none")
        focal_weight = (cells.logits.sigmoid() - targets).square()
        class_loss = (cross_entropy * focal_weight).sum((1, 2))

        box_losses = generalized_box_iou_loss(cells.boxes, assigned[..., CORNERS], eps=1e-9)
        box_loss = (box_losses * positive).sum(1)
        num_positive = positive.sum(1).clamp(min=_CELLS_PER_BOX)
        return (_CLASS_LOSS_WEIGHT * class_loss + box_loss) / num_positive

    def _maps(self, images: Tensor) -> list[Tensor]:
        """A CPU takes two images at a time, since allocating the early maps of more nearly doubles its time."""
        images = ((images - self.mean) / self.spread).contiguous(memory_format=torch.channels_last)
        batch_size = _CPU_BATCH_SIZE if images.is_cpu else len(images)
        parts = [self.backbone(batch) for batch in images.split(batch_size)]
        return [torch.cat(level) for level in zip(*parts, strict=True)]

    def _cells(self, images: Tensor) -> _Cells:
        level_outputs = []
        level_centres = []
        level_sizes = []
        coarser = None
        stages = list(zip(self._maps(images), self.levels, self.heads, strict=True))
        for features, level, head in reversed(stages):
            height, width = features.shape[2:]
            if coarser is not None:
                features = torch.cat([features, F.interpolate(coarser, (height, width))], 1)
            features = level(features)
            level_outputs.append(head(features.permute(0, 2, 3, 1)).flatten(1, 2))
            centres = _cell_centres(height, width, images.device)
            level_centres.append(centres)
            cell_size = 2 * centres[0]  # The first centre lies half a cell from the corner.
            level_sizes.append(cell_size.expand_as(centres))
            coarser = features
        outputs = torch.cat(level_outputs, 1)
        centres = torch.cat(level_centres)
        sizes = torch.cat(level_sizes)

        log_distances = outputs[..., :_NUM_SIDES].clamp(max=_MOST_LOG_DISTANCE)
        distances = log_distances.exp() * _DISTANCE_UNIT * sizes.repeat(1, 2)
        boxes = torch.cat([centres - distances[..., TOP_LEFT], centres + distances[..., BOTTOM_RIGHT]], 2)
        logits = outputs[..., _NUM_SIDES:] + _PRIOR
        return _Cells(boxes, logits, centres, sizes)


def _cell_centres(height: int, width: int, device: torch.device) -> Tensor:
    """The x and y of each cell, row by row."""
    ys = (torch.arange(height, device=device) + 0.5) / height
    xs = (torch.arange(width, device=device) + 0.5) / width
    return torch.cartesian_prod(ys, xs).flip(1)


def _class_index(labels: Tensor) -> Tensor:
    """Classes as indices of shape (..., 1), with 0 for padding."""
    return labels[..., CLASS, None].long().clamp(min=0)


def _assign(cells: _Cells, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The label that each cell should give, shape (n, cells, 6), and whether it should give one."""
    true = labels[:, :, None]  # Broadcasts to (n, boxes, cells).
    box_centres = (true[..., TOP_LEFT] + true[..., BOTTOM_RIGHT]) / 2
    half_sizes = (true[..., BOTTOM_RIGHT] - true[..., TOP_LEFT]) / 2
    finest_size = cells.sizes[-1]
    radii = torch.maximum(half_sizes, _LEAST_RADIUS * finest_size)
    inside = ((cells.centres - box_centres).abs() <= radii).all(3)
    inside &= (true[..., CLASS] >= 0) & (true[..., FLAG] != CROWD)

    # Each box chooses the cells inside it that predict it best.
    overlaps = overlap(cells.boxes.detach()[:, None], true) * inside
    scores = cells.logits.detach().sigmoid().transpose(1, 2).take_along_dim(_class_index(labels), 1)
    alignment = overlaps * scores**_SCORE_EXPONENT
    chosen = alignment.topk(min(_CELLS_PER_BOX, len(cells.centres))).indices

    # A cell that several boxes chose goes to the one that it overlaps most.
    chosen_overlaps = torch.zeros_like(overlaps).scatter_(2, chosen, overlaps.gather(2, chosen))
    best_overlap, box_index = chosen_overlaps.max(1)
    return labels.take_along_dim(box_index[..., None], 1), best_overlap > 0
