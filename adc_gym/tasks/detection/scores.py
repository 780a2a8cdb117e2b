"""Judging detections against boxes, by COCO's rules at an overlap of one half.

One matching serves both mAP and the loss of a single image, which no evaluation library offers.
"""

import torch
from torch import Tensor

from adc_gym.data.boxes.box import BOTTOM, CLASS, CROWD, FLAG, LEFT, ORDINARY, RIGHT, SCORE, TOP

LEAST_OVERLAP = 0.5
CONFIDENT = 0.3  # The score from which a detection is reported.
_PAIRS_AT_ONCE = 2**21
_NUM_RECALLS = 101
_RECALL_STEP = 0.01


def area(boxes: Tensor) -> Tensor:
    width = boxes[..., RIGHT] - boxes[..., LEFT]
    height = boxes[..., BOTTOM] - boxes[..., TOP]
    return width * height


def intersection(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[..., RIGHT], b[..., RIGHT]) - torch.maximum(a[..., LEFT], b[..., LEFT])
    height = torch.minimum(a[..., BOTTOM], b[..., BOTTOM]) - torch.maximum(a[..., TOP], b[..., TOP])
    return width.clamp(min=0) * height.clamp(min=0)


def overlap(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, broadcast over the leading axes."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clamp(min=1e-12)


def trimmed(labels: Tensor) -> Tensor:
    """Without the padding that all of these images share."""
    used = (labels[..., CLASS] >= 0).any(0).nonzero()
    length = int(used.max()) + 1 if len(used) else 1
    return labels[:, :length]


def counted(labels: Tensor) -> Tensor:
    """Which labels count towards a score: neither padding nor flagged."""
    return (labels[..., CLASS] >= 0) & (labels[..., FLAG] == ORDINARY)


def learnt(labels: Tensor) -> Tensor:
    """Which labels are trained on: neither padding nor crowds."""
    return (labels[..., CLASS] >= 0) & (labels[..., FLAG] != CROWD)


def match(outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Which detections are right and which are wrong. One that lies on a flagged box is neither."""
    labels = trimmed(labels)
    pairs_per_image = outputs.shape[1] * labels.shape[1]
    batch_size = max(_PAIRS_AT_ONCE // pairs_per_image, 1)
    rights = []
    wrongs = []
    for batch_outputs, batch_labels in zip(outputs.split(batch_size), labels.split(batch_size), strict=True):
        right, wrong = _match(batch_outputs, batch_labels)
        rights.append(right)
        wrongs.append(wrong)
    return torch.cat(rights), torch.cat(wrongs)


def _match(outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    # These two broadcast to (n, detections, boxes).
    found = outputs[:, :, None]
    true = labels[:, None]
    is_detection = outputs[..., CLASS] >= 0
    share_inside = intersection(found, true) / area(found)
    overlaps = torch.where(true[..., FLAG] == CROWD, share_inside, overlap(found, true))
    same_class = found[..., CLASS] == true[..., CLASS]
    near = (overlaps >= LEAST_OVERLAP) & same_class & is_detection[..., None]
    overlaps = overlaps.where(near, 0)

    unmatched = counted(labels)
    on_flagged_box = (near & ~unmatched[:, None]).any(2)
    right = torch.zeros_like(is_detection)
    images = torch.arange(len(labels), device=labels.device)
    ranks_near_a_box = near.any(2).any(0).nonzero()[:, 0].tolist()
    for rank in ranks_near_a_box:  # The surest detection chooses first.
        best_overlap, box = (overlaps[:, rank] * unmatched).max(1)
        right[:, rank] = best_overlap > 0
        unmatched[images, box] &= best_overlap == 0
    wrong = is_detection & ~right & ~on_flagged_box
    return right, wrong


def errors(outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's loss and difficulty.

    The error is the squared distance of the scores from the truth: 1 for a missed box, (1 - s)^2 for a found one and
    s^2 for a false alarm. The loss is that per box, counting an empty frame as one. The difficulty is 1 - a soft F1.
    """
    right, wrong = match(outputs, labels)
    scores = outputs[..., SCORE]
    num_boxes = counted(labels).sum(1)
    squared_scores = (scores.square() * (right | wrong)).sum(1)
    error = num_boxes + squared_scores - 2 * (scores * right).sum(1)
    loss = error / num_boxes.clamp(min=1)
    difficulty = error / (num_boxes.clamp(min=1) + squared_scores)
    return loss, difficulty


def image_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    return errors(outputs, labels)[0]


def scored_classes(labels: Tensor, least_objects: int) -> dict[int, int]:
    """The number of objects of each class that has `least_objects`; of all classes, if none has."""
    classes = labels[..., CLASS][counted(labels)].long()
    codes, counts = classes.unique(return_counts=True)
    present = dict(zip(codes.tolist(), counts.tolist(), strict=True))
    frequent = {code: count for code, count in present.items() if count >= least_objects}
    return frequent or present


def mean_average_precision(outputs: Tensor, labels: Tensor, least_objects: int = 1) -> float:
    """mAP@50 at 101 recalls. Without any box that is undefined, so it is the share of frames with no false alarm."""
    right, wrong = match(outputs, labels)
    scores = outputs[..., SCORE]
    classes = scored_classes(labels, least_objects)
    if not classes:
        has_false_alarm = (wrong & (scores >= CONFIDENT)).any(1)
        return 1 - float(has_false_alarm.double().mean())
    scored = right | wrong
    order = scores[scored].argsort(descending=True, stable=True)
    hits = right[scored][order].cpu()
    codes = outputs[..., CLASS][scored][order].cpu()
    total = 0.0
    for code, num_objects in classes.items():
        total += _average_precision(hits[codes == code], num_objects)
    return total / len(classes)


def _average_precision(hits: Tensor, num_objects: int) -> float:
    """`hits` says whether each detection of one class is right, surest first."""
    true_positives = hits.cumsum(0).double()
    recall = true_positives / num_objects
    precision = true_positives / torch.arange(1, len(hits) + 1)
    precision = torch.cat([precision, precision.new_zeros(1)])  # For the recalls that are never reached.
    interpolated = precision.flip(0).cummax(0).values.flip(0)  # The best precision at this recall or a higher one.
    thresholds = torch.arange(_NUM_RECALLS, dtype=torch.float64) * _RECALL_STEP
    return float(interpolated[torch.searchsorted(recall, thresholds)].mean())
