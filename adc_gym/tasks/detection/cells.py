"""Anchor-free detection, for any network that ends in feature maps.

Each cell of a map gives class scores and its distances to the four sides of a box. The cells that predict a box best
are trained to find it (as in Feng et al., 2021), with their overlap as the score (Li et al., 2020).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms, generalized_box_iou_loss

from adc_gym.data.boxes.box import BOTTOM_RIGHT, CLASS, CORNERS, SCORE, TOP_LEFT
from adc_gym.tasks.detection.detector import padded
from adc_gym.tasks.detection.scores import learnt, overlap, trimmed

# Predicting.
NUM_SIDES = 4  # A head gives the log distance to each side of a box, and then the class logits.
_MOST_LOG_DISTANCE = 5
_DISTANCE_UNIT = 1.5  # In cells.
_PRIOR = -4.0  # The logit that scores start from.
_LEAST_SCORE = 0.02
_MOST_CANDIDATES = 500  # Per image, before non-maximum suppression.
_NMS_OVERLAP = 0.5

# Training.
_CELLS_PER_BOX = 6
_LEAST_RADIUS = 0.75  # In cells of the finest map. A box smaller than a cell still gets the cells around it.
_SCORE_EXPONENT = 0.15  # How much a cell's class score counts beside its overlap, when boxes choose their cells.
_CLASS_LOSS_WEIGHT = 2


class Cells(NamedTuple):
    """The cells of all feature maps, coarsest first, and their predictions. Lengths are shares of the image."""

    boxes: Tensor  # (n, cells, 4)
    logits: Tensor  # (n, cells, classes)
    centres: Tensor  # (cells, 2): x and y.
    sizes: Tensor  # (cells, 2): width and height.

    @classmethod
    def predicted(cls, maps: Sequence[Tensor], heads: Sequence[nn.Module]) -> "Cells":
        """From feature maps, coarsest first, and a linear layer for each."""
        level_outputs = []
        level_centres = []
        level_sizes = []
        for features, head in zip(maps, heads, strict=True):
            level_outputs.append(head(features.permute(0, 2, 3, 1)).flatten(1, 2).float())
            centres = cell_centres(features)
            level_centres.append(centres)
            cell_size = 2 * centres[0]  # The first centre lies half a cell from the corner.
            level_sizes.append(cell_size.expand_as(centres))
        outputs = torch.cat(level_outputs, 1)
        centres = torch.cat(level_centres)
        sizes = torch.cat(level_sizes)

        log_distances = outputs[..., :NUM_SIDES].clamp(max=_MOST_LOG_DISTANCE)
        distances = log_distances.exp() * _DISTANCE_UNIT * sizes.repeat(1, 2)
        boxes = torch.cat([centres - distances[..., TOP_LEFT], centres + distances[..., BOTTOM_RIGHT]], 2)
        return cls(boxes, outputs[..., NUM_SIDES:] + _PRIOR, centres, sizes)

    def detections(self) -> Tensor:
        """As a `Detector` gives them."""
        found = []
        for candidates in surest_pairs(self.boxes, self.logits.sigmoid(), _MOST_CANDIDATES):
            likely = candidates[candidates[:, SCORE] > _LEAST_SCORE]
            kept = batched_nms(likely[:, CORNERS], likely[:, SCORE], likely[:, CLASS], _NMS_OVERLAP)
            found.append(likely[kept])
        return padded(found)

    def losses(self, labels: Tensor) -> Tensor:
        """Of each image."""
        assigned, positive = self._assign(trimmed(labels))

        # The quality focal loss: a positive cell's target for its class is its overlap, and all other targets are 0.
        quality = overlap(self.boxes.detach(), assigned) * positive
        targets = torch.zeros_like(self.logits).scatter_(2, class_index(assigned), quality[..., None])
        cross_entropy = F.binary_cross_entropy_with_logits(self.logits, targets, reduction="none")
        focal_weight = (self.logits.sigmoid() - targets).square()
        class_loss = (cross_entropy * focal_weight).sum((1, 2))

        box_losses = generalized_box_iou_loss(self.boxes, assigned[..., CORNERS], eps=1e-9)
        box_loss = (box_losses * positive).sum(1)
        num_positive = positive.sum(1).clamp(min=_CELLS_PER_BOX)
        return (_CLASS_LOSS_WEIGHT * class_loss + box_loss) / num_positive

    @torch.no_grad()
    def _assign(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The label that each cell should give, shape (n, cells, 6), and whether it should give one."""
        images, places = learnt(labels).nonzero().unbind(1)
        true = labels[images, places, None]  # Broadcasts to (boxes of all images, cells).
        box_centres = (true[..., TOP_LEFT] + true[..., BOTTOM_RIGHT]) / 2
        half_sizes = (true[..., BOTTOM_RIGHT] - true[..., TOP_LEFT]) / 2
        finest_size = self.sizes[-1]
        radii = torch.maximum(half_sizes, _LEAST_RADIUS * finest_size)
        boxes, cells = ((self.centres - box_centres).abs() <= radii).all(2).nonzero().unbind(1)

        # Each box chooses the cells inside it that predict it best.
        overlaps = labels.new_zeros((len(true), len(self.centres)))
        overlaps[boxes, cells] = overlap(self.boxes[images[boxes], cells], true[boxes, 0])
        scores = self.logits[images[boxes], cells, true[boxes, 0, CLASS].long()].sigmoid()
        alignment = torch.zeros_like(overlaps)
        alignment[boxes, cells] = overlaps[boxes, cells] * scores**_SCORE_EXPONENT
        chosen = alignment.topk(min(_CELLS_PER_BOX, len(self.centres))).indices

        # A cell that several boxes chose goes to the one that it overlaps most.
        chosen_overlaps = labels.new_zeros((len(labels), len(self.centres), labels.shape[1]))
        chosen_overlaps[images[:, None], chosen, places[:, None]] = overlaps.gather(1, chosen)
        best_overlap, box_index = chosen_overlaps.max(2)
        return labels.take_along_dim(box_index[..., None], 1), best_overlap > 0


def block(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def cell_centres(maps: Tensor) -> Tensor:
    """The x and y of each cell, row by row."""
    height, width = maps.shape[2:]
    ys = (torch.arange(height, device=maps.device) + 0.5) / height
    xs = (torch.arange(width, device=maps.device) + 0.5) / width
    return torch.cartesian_prod(ys, xs).flip(1)


def by_cell(maps: Tensor) -> Tensor:
    """Shape (n, cells, channels), in the order of `cell_centres`."""
    return maps.movedim(1, 3).flatten(1, 2)


def class_index(labels: Tensor) -> Tensor:
    """Classes as indices of shape (..., 1), with 0 for padding."""
    return labels[..., CLASS, None].long().clamp(min=0)


def highest_scores(scores: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """The highest of `scores`, which have the shape (..., boxes, classes), and the box and the class of each."""
    num_boxes, num_classes = scores.shape[-2:]
    highest, index = scores.flatten(-2).topk(min(most, num_boxes * num_classes))
    return highest, index // num_classes, index % num_classes


def surest_pairs(boxes: Tensor, scores: Tensor, most: int) -> Tensor:
    """The pairs of a box and a class with the highest `scores`, which have the shape (n, boxes, classes)."""
    highest, box_index, classes = highest_scores(scores, most)
    return torch.cat([boxes.take_along_dim(box_index[..., None], 1), classes[..., None], highest[..., None]], 2)
