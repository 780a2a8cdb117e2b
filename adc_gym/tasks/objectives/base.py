"""The interface of an objective, and the built-in losses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.errors import InputError
from adc_gym.tasks.metrics import Metric, as_logits
from adc_gym.tasks.outputs import call_network

Loss = Callable[[Tensor, Tensor], Tensor]
_CHANCE_LABELS = 24


class ChanceLosses(NamedTuple):
    """What the noise model needs to know of n items, under R readings of their outputs.

    Attributes:
        own: Each item's loss under its own label, shape (n, R).
        candidates: Its loss under each of C labels that chance might give it, its own among them, shape (n, R, C).
    """

    own: Tensor
    candidates: Tensor


@dataclass(frozen=True)
class Objective:
    """A per-item loss and a score. Subclass it for a new kind of task.

    Attributes:
        metric: The score of a source.
        loss: Maps a batch of outputs and labels to one loss per item.
        unit: Losses are divided by this, so that the labels' units do not matter to rules and agents.
        classes: The name of each class, if there are any.
    """

    metric: Metric
    loss: Loss
    unit: float = 1.0
    classes: tuple[str | int, ...] = ()

    kind = "your own objective"
    default_picker = "random"
    usual_picker = "coreset"  # What people use over a whole pool.
    tolerates_bfloat16 = False
    tolerates_shifts = False  # Whether a slightly moved image keeps its label.

    @property
    def has_beliefs(self) -> bool:
        """Whether the outputs say how likely each label is, so that unlabelled items can be scored."""
        return self.loss in (cross_entropy, squared_error, absolute_error)

    def check(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> None:
        """Raise a clear error if the model or the loss does not fit the data."""
        try:
            outputs = self.outputs(model, inputs, labels)
        except InputError:
            raise
        except (RuntimeError, AttributeError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"the model must turn a {inputs.dtype} batch of shape {tuple(inputs.shape)} into a tensor: {error}"
            ) from error
        self._check_outputs(outputs, labels)
        if (shape := self.loss(*self._paired(outputs, labels)).shape)[:1] != (len(labels),):
            raise InputError(
                f"the loss gave shape {tuple(shape)} for {len(labels)} items; it must give one value "
                "per item, as with reduction='none'"
            )

    def suited_to(self, model: nn.Module, inputs: Tensor) -> "Objective":
        """The objective for a user's model, which has passed `check`."""
        return self

    def adapt(self, labels: Tensor, models: Sequence[nn.Module]) -> "Objective":
        """The objective for the labels bought so far. Called first and whenever their number doubles."""
        return self

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        return call_network(model, inputs, len(self.classes))

    def outputs(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        """What losses and scores are computed from. A sequence is predicted from the true tokens before it."""
        return self.predict(model, inputs)

    def probabilities(self, outputs: Tensor) -> Tensor:
        raise InputError(f"this picker needs class probabilities, so for {self.kind} use {self.usual_picker}")

    def confidences(self, outputs: Tensor) -> Tensor:
        raise InputError(f"this picker is for detection; for {self.kind} use {self.usual_picker}")

    def vary(self, inputs: Tensor, labels: Tensor, generator: torch.Generator, mirror: bool) -> tuple[Tensor, Tensor]:
        """Augment a training batch in ways that also change its labels."""
        return inputs, labels

    def training_losses(self, model: nn.Module, inputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return self._losses(self.outputs(model, inputs, labels), labels)

    def assess(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each item's loss, and its difficulty in [0, 1]."""
        losses = self._losses(outputs, labels)
        return losses, bounded(losses)

    def emphasis(self, labels: Tensor, bought: Tensor) -> Tensor:
        """How much each item counts for the metric, in training and in estimates. Its mean over `bought` is 1."""
        return torch.ones(len(labels), dtype=torch.float32, device=labels.device)

    def constant_outputs(self, known: Tensor, labels: Tensor) -> Tensor | None:
        """The outputs for items with `labels` of a model that gives the best single answer to the `known` labels."""
        return None

    def chance_losses(self, outputs: Tensor, labels: Tensor, bought: Tensor) -> ChanceLosses | None:
        """Sets each label against a sample of those `bought`. None if labels of this kind are never doubted."""
        others = chance_labels(bought)
        own = self._losses(outputs, labels)[:, None]
        swapped = self._losses(outputs.repeat_interleave(len(others), 0), torch.cat([others] * len(labels)))
        return ChanceLosses(own, torch.cat([own, swapped.view(len(labels), -1)], 1)[:, None])

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        """NaN if the metric is undefined on these items. A model that has diverged gets the worst score there is."""
        score = float(self.metric.compute(*self._paired(outputs, labels)))
        if math.isnan(score) and not outputs.isfinite().all():
            return -self.metric.sign * math.inf
        return score

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        losses = self.loss(*self._paired(outputs, labels))
        losses = losses if losses.ndim == 1 else losses.flatten(1).mean(1)
        return losses if self.unit == 1 else losses / self.unit

    def _paired(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, labels

    def _check_outputs(self, outputs: Tensor, labels: Tensor) -> None:
        pass


def chance_labels(labels: Tensor) -> Tensor:
    """A few of the labels, which stand for what chance might give."""
    return labels[:: max(len(labels) // _CHANCE_LABELS, 1)]


def bounded(losses: Tensor) -> Tensor:
    """1 - exp(-loss). For cross-entropy, that is 1 minus the probability of the true class."""
    return -torch.expm1(-losses.clamp(min=0))


def mean_loss(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    return loss(outputs, labels).mean()


def cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(as_logits(outputs), labels, reduction="none")


def squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).square()


def absolute_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).abs()
