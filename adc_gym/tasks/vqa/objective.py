"""What it means to answer a question well. The outputs are those of `Answerer.grade`."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from adc_gym.tasks.metrics import Metric
from adc_gym.tasks.objectives import Loss, Objective, bounded

# The last axis of the outputs.
_LOSS = 0
_IS_CORRECT = 1


def answer_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean over an answer's tokens, and the one that ends it."""
    return outputs[..., _LOSS].sum(1) / (labels >= 0).sum(1)


def _words(labels: Tensor) -> Tensor:
    """The places of an answer without its end, which is too easy to count towards a score."""
    return F.pad(labels[:, 1:] >= 0, (0, 1))


def token_accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    return outputs[..., _IS_CORRECT][_words(labels)].double().mean()


@dataclass(frozen=True)
class Answering(Objective):
    metric: Metric = Metric("token accuracy", token_accuracy)
    loss: Loss = answer_losses

    kind = "question answering"

    def outputs(self, model: Any, inputs: Tensor, labels: Tensor) -> Tensor:
        return model.grade(inputs, labels)

    def assess(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        words = _words(labels)
        difficulty = (bounded(outputs[..., _LOSS]) * words).sum(1) / words.sum(1).clamp(min=1)
        return answer_losses(outputs, labels), difficulty

    def constant_outputs(self, known: Tensor, labels: Tensor) -> Tensor:
        answers, counts = known.unique(dim=0, return_counts=True)
        outputs = labels.new_zeros((*labels.shape, 2)).float()
        outputs[..., _IS_CORRECT] = labels == answers[counts.argmax()]
        return outputs

    def chance_losses(self, outputs: Tensor, labels: Tensor, bought: Tensor) -> None:
        return None
