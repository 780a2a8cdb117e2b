"""What it means to do well on an item. Kinds of task differ only here and in their models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Metric:
    """A source's score: `compute(outputs, labels)` over all of its items gives one number."""

    name: str
    compute: Callable[[Tensor, Tensor], Any]
    higher_is_better: bool = True

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1


def _accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    return ((outputs.argmax(1) == labels) & outputs.isfinite().all(1)).double().mean()


ACCURACY = Metric("accuracy", _accuracy)


@dataclass(frozen=True)
class Objective:
    """A per-item loss and a score. Subclass it for a new kind of task.

    Attributes:
        metric: The score of a source.
        loss: Maps a batch of outputs and labels to one loss per item.
    """

    metric: Metric
    loss: Callable[[Tensor, Tensor], Tensor]

    tolerates_bfloat16 = False

    def begin(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> "Objective":
        """The objective for one episode, given the first labels bought."""
        return self

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        return model(inputs).float()

    def training_losses(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.predict(model, inputs), labels)

    def assess(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each item's loss, and its difficulty in [0, 1]."""
        losses = self.loss(self.predict(model, inputs), labels)
        return losses, bounded(losses)


def bounded(losses: Tensor) -> Tensor:
    """1 - exp(-loss). For cross-entropy, that is 1 minus the probability of the true class."""
    return -torch.expm1(-losses.clamp(min=0))


def cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(outputs, labels, reduction="none")


@dataclass(frozen=True)
class Classification(Objective):
    """One class index per item; the model gives one logit per class."""

    metric: Metric = ACCURACY
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy
    classes: tuple[str, ...] = ()

    tolerates_bfloat16 = True
