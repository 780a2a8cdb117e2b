"""The mixture density head of Choi et al. (2021), for any network that predicts from anchors.

For each box offset and for the class logits, an anchor gives a mixture of Gaussians in place of a number. The variances
tell how noisy the data is (aleatoric uncertainty), and the disagreement of the means how little the model knows
(epistemic uncertainty).
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder, SSDMatcher
from torchvision.ops import batched_nms

from adc_gym.data.boxes.box import CLASS, CORNERS, NUM_COLUMNS, PADDING
from adc_gym.tasks.detection.cells import highest_scores
from adc_gym.tasks.detection.detector import MOST_DETECTIONS, Detector, padded
from adc_gym.tasks.detection.scores import learnt, overlap

NUM_COMPONENTS = 4
NUM_OFFSETS = 4
BACKGROUND = 0  # The first class logit. A label's class comes one later, so padding becomes the background.

_LEAST_VARIANCE = 1e-3  # Without a floor, a box that is learnt by heart gets gradients that drown all others.
_NEGATIVES_PER_POSITIVE = 3
_LEAST_SCORE = 0.02
_MOST_CANDIDATES = 400  # Per image, before non-maximum suppression.
_NMS_OVERLAP = 0.45
_IMAGES_AT_ONCE = 8
# SSD's own: the offsets' scales, and the overlap from which an anchor is positive.
_BOX_CODER = BoxCoder(weights=(10, 10, 5, 5))
_MATCHER = SSDMatcher(0.5)


class Mixture(NamedTuple):
    """Each part has the shape (..., components, values). Values that share their weights have one column of them."""

    weight_logits: Tensor
    means: Tensor
    variance_logits: Tensor

    @property
    def weights(self) -> Tensor:
        return self.weight_logits.softmax(-2)

    @property
    def variances(self) -> Tensor:
        return self.variance_logits.sigmoid().clamp(min=_LEAST_VARIANCE)

    def take(self, index: Tensor | int) -> "Mixture":
        return Mixture(*(part[index] for part in self))

    def mean(self) -> Tensor:
        return (self.weights * self.means).sum(-2)

    def aleatoric(self) -> Tensor:
        return (self.weights * self.variances).sum(-2)

    def epistemic(self) -> Tensor:
        deviations = self.means - self.mean().unsqueeze(-2)
        return (self.weights * deviations.square()).sum(-2)

    def negative_log_likelihood(self, targets: Tensor) -> Tensor:
        """Of each value."""
        variances = self.variances
        errors = targets.unsqueeze(-2) - self.means
        log_densities = -(errors.square() / variances + (2 * math.pi * variances).log()) / 2
        return -(self.weight_logits.log_softmax(-2) + log_densities).logsumexp(-2)

    def cross_entropy(self, classes: Tensor, noise: Tensor) -> Tensor:
        """The weighted loss of the components, each with its mean and standard normal `noise` as class logits."""
        logits = self.means + self.variances.sqrt() * noise
        log_probabilities = logits.log_softmax(-1).take_along_dim(classes[..., None, None], -1)
        return -(self.weights * log_probabilities).sum((-2, -1))


def num_outputs(num_classes: int) -> int:
    """How many numbers the last layer gives for each anchor."""
    return NUM_COMPONENTS * sum(_widths(num_classes))


def mixtures(outputs: Tensor, num_classes: int) -> tuple[Mixture, Mixture]:
    """Those of the box offsets and of the class logits, from the last layer's outputs."""
    parts = outputs.float().unflatten(-1, (NUM_COMPONENTS, -1)).split(_widths(num_classes), -1)
    return Mixture(*parts[:3]), Mixture(*parts[3:])


def _widths(num_classes: int) -> list[int]:
    num_logits = num_classes + 1
    return [NUM_OFFSETS, NUM_OFFSETS, NUM_OFFSETS, 1, num_logits, num_logits]


def hard_negatives(logits: Tensor, positive: Tensor) -> Tensor:
    """Which other anchors look least like the background: three for each positive, and three in an empty frame."""
    log_background = logits.log_softmax(-1)[..., BACKGROUND].masked_fill(positive, torch.inf)
    ranks = log_background.argsort(dim=1, stable=True).argsort(1)
    wanted = _NEGATIVES_PER_POSITIVE * positive.sum(1, keepdim=True).clamp(min=1)
    return (ranks < wanted) & ~positive


def assign(labels: Tensor, anchors: Tensor) -> Tensor:
    """The label that each anchor should give by SSD's rule, shape (n, anchors, 6). The background's is padding."""
    assigned = labels.new_full((len(labels), len(anchors), NUM_COLUMNS), PADDING)
    for image, rows in enumerate(labels):
        true = rows[learnt(rows)]
        if len(true):
            box_index = _MATCHER(overlap(true[:, None], anchors))
            assigned[image] = true[box_index.clamp(min=0)].where(box_index[:, None] >= 0, PADDING)
    return assigned


class MixtureDetector(Detector):
    """Trains and reads the mixtures. A subclass has the network."""

    def mixtures_and_anchors(self, images: Tensor) -> tuple[Mixture, Mixture, Tensor]:
        """The mixtures of the offsets and of the class logits, by image and anchor, and the anchors' corners."""
        raise NotImplementedError

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        of_offsets, of_classes, anchors = self.mixtures_and_anchors(images)
        assigned = assign(labels, anchors)
        positive = assigned[..., CLASS] != PADDING
        with torch.no_grad():
            trained = positive | hard_negatives(of_classes.mean(), positive)

        offsets = _BOX_CODER.encode_single(assigned[positive][:, CORNERS], anchors[positive.nonzero()[:, 1]])
        box_losses = of_offsets.take(positive).negative_log_likelihood(offsets).sum(1)
        of_trained = of_classes.take(trained)
        classes = assigned[trained][:, CLASS].long() + 1
        class_losses = of_trained.cross_entropy(classes, torch.randn_like(of_trained.means))
        totals = _sum_by_image(box_losses, positive) + _sum_by_image(class_losses, trained)
        return totals / positive.sum(1).clamp(min=1)

    def forward(self, images: Tensor) -> Tensor:
        return self.detect_with_uncertainties(images)[0]

    def detect_with_uncertainties(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The detections, and their uncertainties of shape (4, n, 100), padded with 0.

        The four are aleatoric and epistemic for the box, and then the same for the class. Those of a box are the
        largest of its offsets', and those of a class belong to the class that was detected.
        """
        found = []
        uncertainties = []
        for part in images.split(_IMAGES_AT_ONCE):
            of_offsets, of_classes, anchors = self.mixtures_and_anchors(part)
            for image in range(len(part)):
                own_found, own_uncertainties = _detect(of_offsets.take(image), of_classes.take(image), anchors)
                found.append(own_found)
                uncertainties.append(F.pad(own_uncertainties, (0, MOST_DETECTIONS - len(own_found))))
        return padded(found), torch.stack(uncertainties, 1)


def _sum_by_image(losses: Tensor, chosen: Tensor) -> Tensor:
    """`losses` are those of the `chosen` anchors."""
    return losses.new_zeros(chosen.shape).masked_scatter(chosen, losses).sum(1)


def _detect(of_offsets: Mixture, of_classes: Mixture, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """For one image, surest first."""
    all_scores = of_classes.mean().softmax(1)[:, BACKGROUND + 1 :]
    scores, anchor_index, classes = highest_scores(all_scores, _MOST_CANDIDATES)
    boxes = _BOX_CODER.decode_single(of_offsets.take(anchor_index).mean(), anchors[anchor_index])
    likely = ((scores > _LEAST_SCORE) & boxes.isfinite().all(1)).nonzero()[:, 0]
    kept = likely[batched_nms(boxes[likely], scores[likely], classes[likely], _NMS_OVERLAP)[:MOST_DETECTIONS]]

    of_offsets = of_offsets.take(anchor_index[kept])
    of_classes = of_classes.take(anchor_index[kept])
    own_logit = classes[kept, None] + 1
    uncertainties = [
        of_offsets.aleatoric().amax(1),
        of_offsets.epistemic().amax(1),
        of_classes.aleatoric().gather(1, own_logit)[:, 0],
        of_classes.epistemic().gather(1, own_logit)[:, 0],
    ]
    return torch.column_stack([boxes, classes, scores])[kept], torch.stack(uncertainties)
