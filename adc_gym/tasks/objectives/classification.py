"""Objectives for classes."""

from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.errors import InputError
from adc_gym.tasks.metrics import METRICS, Metric, as_logits
from adc_gym.tasks.objectives.base import ChanceLosses, Loss, Objective, bounded, cross_entropy
from adc_gym.tasks.outputs import gives_probabilities, to_logits, to_probabilities


@dataclass(frozen=True)
class WithLogits(Objective):
    """What the kinds of classification share. Their outputs are logits, even from a model that gives probabilities."""

    reads_probabilities: bool = False

    default_picker = "diverse"
    usual_picker = "margin"

    def suited_to(self, model: nn.Module, inputs: Tensor) -> "WithLogits":
        """The user's own loss and score still get the probabilities that their model gave."""
        if not gives_probabilities(model, inputs, len(self.classes)):
            return self
        loss = self.loss if self.has_beliefs else partial(self._on_probabilities, self.loss)
        metric = self.metric
        if metric.is_own:
            metric = replace(metric, compute=partial(self._on_probabilities, metric.compute))
        return replace(self, reads_probabilities=True, loss=loss, metric=metric)

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        outputs = super().predict(model, inputs)
        return to_logits(outputs, independent=self._are_independent(outputs)) if self.reads_probabilities else outputs

    def _on_probabilities(self, function: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
        return function(to_probabilities(outputs, independent=self._are_independent(outputs)), labels)

    def _are_independent(self, outputs: Tensor) -> bool:
        """Whether each column is a yes-or-no question of its own."""
        return outputs.shape[1:].numel() == 1


@dataclass(frozen=True)
class Classification(WithLogits):
    """One class index per item; the model gives one logit per class."""

    metric: Metric = METRICS["accuracy"]
    loss: Loss = cross_entropy

    kind = "classification"
    tolerates_bfloat16 = True
    tolerates_shifts = True

    def training_losses(self, model: nn.Module, inputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        if self.loss is not cross_entropy:
            return super().training_losses(model, inputs, labels, smoothing)
        logits = as_logits(self.predict(model, inputs))
        return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return as_logits(outputs).softmax(1)

    def assess(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The difficulty is a soft error: close to what accuracy counts, with less variance."""
        return self._losses(outputs, labels), bounded(cross_entropy(2 * outputs, labels))

    def emphasis(self, labels: Tensor, bought: Tensor) -> Tensor:
        if not self.metric.balance:
            return super().emphasis(labels, bought)
        counts = bought.new_zeros(len(self.classes)).index_add_(0, bought, torch.ones_like(bought))
        return self.metric.class_weights(counts)[labels]

    def constant_outputs(self, known: Tensor, labels: Tensor) -> Tensor:
        answer = int(known.bincount().argmax()) if self.metric.focus is None else self.metric.focus
        return F.one_hot(torch.tensor(answer), len(self.classes)).float().expand(len(labels), -1)

    def chance_losses(self, outputs: Tensor, labels: Tensor, bought: Tensor) -> ChanceLosses:
        losses = -as_logits(outputs)  # Up to a constant per item, which the noise model ignores.
        return ChanceLosses(losses.gather(1, labels[:, None]), losses[:, None])

    def _check_outputs(self, outputs: Tensor, labels: Tensor) -> None:
        count = len(self.classes)
        if outputs.ndim > 2 or as_logits(outputs).shape != (len(labels), count):
            raise InputError(
                f"the model gave shape {tuple(outputs.shape)} for {len(labels)} items, but there are {count} "
                "classes; give it one output per class, or pass kind='regression'"
            )
