"""The mixture density head of Choi et al. (2021), for any detector that predicts from anchors or cells.

For each box offset and for the class logits, an anchor gives a mixture of Gaussians in place of a number. The variances
tell how noisy the data is (aleatoric uncertainty), and the disagreement of the means how little the model knows
(epistemic uncertainty).
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import batched_nms

from adc_gym.data.boxes.box import CLASS, PADDING
from adc_gym.tasks.detection.detector import MOST_DETECTIONS, Detector, padded

NUM_COMPONENTS = 4
NUM_OFFSETS = 4
BACKGROUND = 0  # The first class logit. A label's class comes one later, so padding becomes the background.

_LEAST_VARIANCE = 1e-3  # Without a floor, a box that is learnt by heart gets gradients that drown all others.
_NEGATIVES_PER_POSITIVE = 3
_LEAST_SCORE = 0.02
_MOST_CANDIDATES = 400  # Per image, before non-maximum suppression.
_NMS_OVERLAP = 0.45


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


class MixtureDetector(Detector):
    """Trains and reads the mixtures. A subclass has the network, and says what an anchor and its offsets are."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes

    def outputs_and_anchors(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's outputs, shape (n, anchors, `num_outputs`), and the anchors' corners, shape (anchors, 4)."""
        raise NotImplementedError

    def to_boxes(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        """Corners as shares of the image. Both arguments have the shape (m, 4)."""
        raise NotImplementedError

    def to_offsets(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        """The inverse of `to_boxes`."""
        raise NotImplementedError

    def assign(self, labels: Tensor, anchors: Tensor) -> Tensor:
        """The label that each anchor should give, shape (n, anchors, 6). It is padding for the background."""
        raise NotImplementedError

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        outputs, anchors = self.outputs_and_anchors(images)
        assigned = self.assign(labels, anchors)
        positive = assigned[..., CLASS] != PADDING
        _, of_classes = mixtures(outputs.detach(), self.num_classes)
        trained = positive | hard_negatives(of_classes.mean(), positive)

        # From here on there is a row for each anchor that is trained.
        image_index, anchor_index = trained.nonzero().unbind(1)
        of_offsets, of_classes = mixtures(outputs[trained], self.num_classes)
        true = assigned[trained]
        is_positive = positive[trained]
        class_losses = of_classes.cross_entropy(true[:, CLASS].long() + 1, torch.randn_like(of_classes.means))
        offsets = self.to_offsets(true[:, :NUM_OFFSETS], anchors[anchor_index]).where(is_positive[:, None], 0)
        box_losses = of_offsets.negative_log_likelihood(offsets).sum(1) * is_positive
        totals = class_losses.new_zeros(len(images)).index_add(0, image_index, class_losses + box_losses)
        return totals / positive.sum(1).clamp(min=1)

    def forward(self, images: Tensor) -> Tensor:
        return self.detect_with_uncertainties(images)[0]

    def detect_with_uncertainties(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The detections, and their uncertainties of shape (4, n, 100), padded with 0.

        The four are aleatoric and epistemic for the box, and then the same for the class. Those of a box are the
        largest of its offsets', and those of a class belong to the class that was detected.
        """
        outputs, anchors = self.outputs_and_anchors(images)
        found, uncertainties = zip(*(self._detect(each, anchors) for each in outputs), strict=True)
        return padded(found), torch.stack(uncertainties, 1)

    def _detect(self, outputs: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """For one image, surest first."""
        _, of_classes = mixtures(outputs, self.num_classes)
        all_scores = of_classes.mean().softmax(1)[:, BACKGROUND + 1 :]
        scores, index = all_scores.flatten().topk(min(_MOST_CANDIDATES, all_scores.numel()))
        anchor_index, classes = torch.unravel_index(index, all_scores.shape)
        of_offsets, of_classes = mixtures(outputs[anchor_index], self.num_classes)
        boxes = self.to_boxes(of_offsets.mean(), anchors[anchor_index])

        likely = ((scores > _LEAST_SCORE) & boxes.isfinite().all(1)).nonzero()[:, 0]
        kept = likely[batched_nms(boxes[likely], scores[likely], classes[likely], _NMS_OVERLAP)[:MOST_DETECTIONS]]
        own_logit = classes[:, None] + 1
        uncertainties = [
            of_offsets.aleatoric().amax(1),
            of_offsets.epistemic().amax(1),
            of_classes.aleatoric().gather(1, own_logit)[:, 0],
            of_classes.epistemic().gather(1, own_logit)[:, 0],
        ]
        found = torch.column_stack([boxes, classes, scores])
        return found[kept], F.pad(torch.stack(uncertainties)[:, kept], (0, MOST_DETECTIONS - len(kept)))
