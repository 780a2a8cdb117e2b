"""What it means to answer a question well. The outputs are those of `Answerer.grade`."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from adc_gym.tasks.objectives import Loss, Metric, Objective, bounded


def answer_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean over an answer's tokens, and the one that ends it."""
    return outputs[..., 0].sum(1) / (labels >= 0).sum(1)


def _words(labels: Tensor) -> Tensor:
    """The places of an answer without its end, which is too easy to count towards a score."""
    return F.pad(labels[:, 1:] >= 0, (0, 1))


def token_accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    return outputs[..., 1][_words(labels)].double().mean()


@dataclass(frozen=True)
class Answering(Objective):
    metric: Metric = Metric("token accuracy", token_accuracy)
    loss: Loss = answer_losses

    kind = "question answering"

    def outputs(self, model: Any, inputs: Tensor, labels: Tensor) -> Tensor:
        return model.grade(inputs, labels)

    def assess(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        words = _words(labels)
        return answer_losses(outputs, labels), (bounded(outputs[..., 0]) * words).sum(1) / words.sum(1).clamp(min=1)

    def chance_losses(self, outputs: Tensor, labels: Tensor, others: Tensor) -> None:
        return None
