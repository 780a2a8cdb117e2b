"""The default detector, `dinov2`: a small head on cached maps of pretrained features.

It finds boxes without regard to class, so that all classes share what little there is to learn that from. A linear
layer then names each box from the DINOv2 features inside it, for which a few examples of a class are enough.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.data.boxes.box import BOTTOM_RIGHT, CLASS, CORNERS, SCORE, TOP_LEFT
from adc_gym.data.patches import NUM_CHANNELS, NUM_COARSE, NUM_FINE, NUM_SEMANTIC, STEPS_PER_UNIT
from adc_gym.tasks.detection.cells import NUM_SIDES, Cells, block, by_cell, cell_centres, class_index, surest_pairs
from adc_gym.tasks.detection.detector import MOST_DETECTIONS, Detector, padded
from adc_gym.tasks.detection.scores import learnt, trimmed

_WIDTH = 64
_FINE_WIDTH = 32
_IMAGES_AT_ONCE = 16
_LEAST_SCORE = 0.005
_WINDOW = 0.25  # The standard deviation of the window that names a box, as a share of its sides...
_LEAST_WINDOW = 0.4  # ...but at least this, in patches.
_JITTER = 0.15  # How far a box's sides are moved in training, as a share of their length.
_NAMING_LOSS_WEIGHT = 0.5


def to_features(maps: Tensor) -> Tensor:
    """From stored bytes, in the precision that the layers will compute in."""
    kind = maps.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
    features = torch.empty_like(maps, dtype=dtype, memory_format=torch.channels_last)
    for own, stored in zip(features, maps, strict=True):  # A CPU takes four times as long for all images at once.
        own.copy_(stored.float().div_(STEPS_PER_UNIT))
    return features


class Pyramid(nn.Module):
    """From features to three maps, coarsest first: with half, as many and twice as many cells a side as patches."""

    widths = (_WIDTH, _WIDTH, _FINE_WIDTH)

    def __init__(self) -> None:
        super().__init__()
        self.narrow = block(NUM_CHANNELS, _WIDTH, 1)
        self.halved = nn.Sequential(block(_WIDTH, _WIDTH, 3), block(_WIDTH, _WIDTH, 3))
        self.quartered = nn.Sequential(block(_WIDTH, _WIDTH, 3), block(_WIDTH, _WIDTH, 3))
        self.coarse = block(_WIDTH, _WIDTH, 3)
        self.middle = block(_WIDTH, _WIDTH, 3)
        self.to_fine = nn.Conv2d(_WIDTH, 4 * _FINE_WIDTH, 1)
        self.detail = block(NUM_FINE, _FINE_WIDTH, 1)
        self.fine = block(_FINE_WIDTH, _FINE_WIDTH, 3)

    def forward(self, features: Tensor) -> list[Tensor]:
        middle = self.narrow(features)
        coarse = self.halved(F.avg_pool2d(middle, 2, ceil_mode=True))
        context = self.quartered(F.avg_pool2d(coarse, 2, ceil_mode=True))
        coarse = coarse + F.interpolate(context, coarse.shape[2:], mode="bilinear")
        coarse = coarse + self.coarse(coarse)
        middle = middle + F.interpolate(coarse, middle.shape[2:], mode="bilinear")
        middle = middle + self.middle(middle)
        _, _, quarters = features.split([NUM_SEMANTIC, NUM_COARSE, 4 * NUM_FINE], 1)
        detail = F.pixel_shuffle(quarters.contiguous(memory_format=torch.channels_last), 2)
        fine = self.detail(detail) + F.pixel_shuffle(self.to_fine(middle), 2)
        return [coarse, middle, fine + self.fine(fine)]


class PatchDetector(Detector):
    """It takes the maps of a `PatchEncoder` in place of images."""

    tolerates_bfloat16 = True

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.pyramid = Pyramid()
        self.heads = nn.ModuleList(nn.Linear(width, NUM_SIDES + 1) for width in Pyramid.widths)
        self.namer = nn.Linear(NUM_SEMANTIC, num_classes)
        nn.init.zeros_(self.namer.weight)

    def embed_items(self, images: Tensor) -> Tensor:
        totals = [stored[:NUM_SEMANTIC].float().sum((1, 2)) for stored in images]
        return F.normalize(torch.stack(totals))

    def forward(self, images: Tensor) -> Tensor:
        found = []
        for part in images.split(_IMAGES_AT_ONCE):
            features = to_features(part)
            objects = self._cells(features).detections()
            scores = objects[..., SCORE, None] * self._class_logits(features, objects[..., CORNERS]).softmax(2)
            for rows in surest_pairs(objects[..., CORNERS], scores, MOST_DETECTIONS):
                found.append(rows[rows[:, SCORE] > _LEAST_SCORE])
        return padded(found)

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        features = to_features(images)
        labels = trimmed(labels)
        unnamed = labels.clone()
        unnamed[..., CLASS].clamp_(max=0)
        finding = self._cells(features).losses(unnamed)

        boxes = labels[..., CORNERS]
        if self.training:
            sides = boxes[..., BOTTOM_RIGHT] - boxes[..., TOP_LEFT]
            boxes = boxes + _JITTER * sides.repeat(1, 1, 2) * torch.randn_like(boxes)
        cross_entropies = -self._class_logits(features, boxes).log_softmax(2).gather(2, class_index(labels))[..., 0]
        is_learnt = learnt(labels)
        naming = (cross_entropies * is_learnt).sum(1) / is_learnt.sum(1).clamp(min=1).sqrt()
        return finding + _NAMING_LOSS_WEIGHT * naming

    def _cells(self, features: Tensor) -> Cells:
        return Cells.predicted(self.pyramid(features), list(self.heads))

    def _class_logits(self, features: Tensor, boxes: Tensor) -> Tensor:
        """From the mean of the patches under a Gaussian window on each box. Shape (n, boxes, classes)."""
        centres = (boxes[..., TOP_LEFT] + boxes[..., BOTTOM_RIGHT]) / 2
        sides = boxes[..., BOTTOM_RIGHT] - boxes[..., TOP_LEFT]
        grid = features.shape[3]
        spreads = (_WINDOW * sides).clamp(min=_LEAST_WINDOW / grid)
        positions = cell_centres(features)[:grid, 0]
        distances = (positions - centres[..., None]) / spreads[..., None]
        across, down = (-distances.square() / 2).softmax(3).unbind(2)
        windows = (down[..., None] * across[..., None, :]).flatten(2)
        means = windows @ by_cell(features)
        return self.namer(F.layer_norm(means[..., :NUM_SEMANTIC], (NUM_SEMANTIC,))).float()
