"""Judging detections against boxes, by COCO's rules at an overlap of one half.

One matching serves both mAP and the loss of a single image, which no evaluation library offers.
"""

import torch
from torch import Tensor

from adc_gym.data.boxes.box import CROWD

LEAST_OVERLAP = 0.5
CONFIDENT = 0.3  # The score from which a detection is reported.
_PAIRS_AT_ONCE = 2**21


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def overlap(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, broadcast over the leading axes."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clamp(min=1e-12)


def trimmed(labels: Tensor) -> Tensor:
    """Without the padding that all of these images share."""
    used = (labels[..., 4] >= 0).any(0).nonzero()
    return labels[:, : int(used.max()) + 1 if len(used) else 1]


def counted(labels: Tensor) -> Tensor:
    return (labels[..., 4] >= 0) & (labels[..., 5] == 0)


def match(outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Which detections are right and which are wrong. One that lies on a flagged box is neither."""
    labels = trimmed(labels)
    size = max(_PAIRS_AT_ONCE // (outputs.shape[1] * labels.shape[1]), 1)
    parts = [_match(*pair) for pair in zip(outputs.split(size), labels.split(size), strict=True)]
    return torch.cat([right for right, _ in parts]), torch.cat([wrong for _, wrong in parts])


def _match(outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    found, true, real = outputs[:, :, None], labels[:, None], outputs[..., 4] >= 0
    overlaps = torch.where(true[..., 5] == CROWD, intersection(found, true) / area(found), overlap(found, true))
    near = (overlaps >= LEAST_OVERLAP) & (found[..., 4] == true[..., 4]) & real[..., None]
    free, right = counted(labels), torch.zeros_like(real)
    excused, overlaps = (near & ~free[:, None]).any(2), overlaps.where(near, 0)
    images = torch.arange(len(labels), device=labels.device)
    for rank in near.any(2).any(0).nonzero()[:, 0].tolist():  # The surest detection chooses first.
        best, box = (overlaps[:, rank] * free).max(1)
        right[:, rank] = best > 0
        free[images, box] &= best == 0
    return right, real & ~right & ~excused


def errors(outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's loss and difficulty.

    The error is the squared distance of the scores from the truth: 1 for a missed box, (1 - s)^2 for a found one and
    s^2 for a false alarm. The loss is that per box, counting an empty frame as one. The difficulty is 1 - a soft F1.
    """
    right, wrong = match(outputs, labels)
    scores, boxes = outputs[..., 5], counted(labels).sum(1)
    claimed = (scores.square() * (right | wrong)).sum(1)
    error = boxes + claimed - 2 * (scores * right).sum(1)
    return error / boxes.clamp(min=1), error / (boxes.clamp(min=1) + claimed)


def image_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    return errors(outputs, labels)[0]


def scored_classes(labels: Tensor, least_objects: int) -> dict[int, int]:
    """The number of objects of each class that has `least_objects`; of all classes, if none has."""
    codes, counts = labels[..., 4][counted(labels)].long().unique(return_counts=True)
    present = dict(zip(codes.tolist(), counts.tolist(), strict=True))
    return {code: count for code, count in present.items() if count >= least_objects} or present


def mean_average_precision(outputs: Tensor, labels: Tensor, least_objects: int = 1) -> float:
    """mAP@50 at 101 recalls. Without any box that is undefined, so it is the share of frames with no false alarm."""
    right, wrong = match(outputs, labels)
    if not (classes := scored_classes(labels, least_objects)):
        return 1 - float((wrong & (outputs[..., 5] >= CONFIDENT)).any(1).double().mean())
    judged = right | wrong
    order = outputs[..., 5][judged].argsort(descending=True, stable=True)
    hits, codes = right[judged][order].cpu(), outputs[..., 4][judged][order].cpu()
    recalls, total = torch.arange(101, dtype=torch.float64) * 0.01, 0.0
    for code, count in classes.items():
        found = hits[codes == code].cumsum(0).double()
        precision = torch.cat([found / torch.arange(1, len(found) + 1), found.new_zeros(1)])
        total += float(precision.flip(0).cummax(0).values.flip(0)[torch.searchsorted(found / count, recalls)].mean())
    return total / len(classes)
