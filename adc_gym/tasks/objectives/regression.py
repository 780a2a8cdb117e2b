"""The objective for numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from adc_gym.errors import InputError
from adc_gym.tasks.metrics import METRICS, Metric
from adc_gym.tasks.models import Rescale
from adc_gym.tasks.objectives.base import ChanceLosses, Loss, Objective, absolute_error, chance_labels, squared_error

_UNSHRINKING_GAINS = (1, 1.4, 2)
_USELESS_SHARE = 0.5  # Of the error of a constant answer.
_LARGEST_UNTRAINED_OUTPUT = 3


@dataclass(frozen=True)
class Regression(Objective):
    """Numbers as labels. The unit of loss is what predicting the mean of the bought labels costs."""

    metric: Metric = METRICS["rmse"]
    loss: Loss = squared_error
    spread: float = 0.0

    kind = "regression"
    default_picker = "diverse"

    def check(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> None:
        """A user's model is rescaled if it looks untrained: outputs near 0, and hardly better than a constant."""
        super().check(model, inputs, labels)
        for module in model.modules():
            if isinstance(module, Rescale) and module.optional:
                outputs = self.predict(model, inputs).reshape(labels.shape)
                error_of_constant = labels.var(0, correction=0).mean()
                is_useless = squared_error(outputs, labels).mean() > _USELESS_SHARE * error_of_constant
                module.wanted = bool(is_useless and outputs.abs().mean() < _LARGEST_UNTRAINED_OUTPUT)

    def adapt(self, labels: Tensor, models: Sequence[nn.Module]) -> "Regression":
        mean = labels.mean(0)
        spreads = labels.std(0, correction=0)
        spread = float(spreads.mean())
        if self.spread and self.spread / 2 < spread < self.spread * 2:
            return self  # Moving the outputs disturbs training, so it needs a good reason.
        for module in (module for model in models for module in model.modules()):
            if isinstance(module, Rescale):
                module.fit(mean, spreads.where(spreads > 0, 1))
        try:
            unit = abs(float(self.loss(mean.expand_as(labels), labels).mean()))
        except (RuntimeError, IndexError, ValueError):  # A user's loss on outputs unlike the labels.
            unit = 1.0
        return replace(self, spread=spread, unit=unit if 0 < unit < torch.inf else 1.0)

    def constant_outputs(self, known: Tensor, labels: Tensor) -> Tensor | None:
        if self.loss not in (squared_error, absolute_error):
            return None  # A user's loss may take outputs that are unlike the labels.
        centre = known.median(0).values if self.loss is absolute_error else known.mean(0)
        return centre.expand_as(labels)

    def chance_losses(self, outputs: Tensor, labels: Tensor, bought: Tensor) -> ChanceLosses | None:
        """Absolute errors in place of squared ones, since real residuals have long tails that are not noise.

        Random labels pull a least-squares model towards the mean, which would hide them, so the outputs are also
        read with that pull undone.
        """
        if self.loss is not squared_error:
            return super().chance_losses(outputs, labels, bought)
        mean = chance_labels(bought).mean(0)
        deviations = outputs.reshape(labels.shape) - mean
        readings: list[Any] = [
            Objective.chance_losses(self, mean + gain * deviations, labels, bought) for gain in _UNSHRINKING_GAINS
        ]
        own = torch.cat([reading.own for reading in readings], 1)
        candidates = torch.cat([reading.candidates for reading in readings], 1)
        return ChanceLosses(own.sqrt(), candidates.sqrt())

    def _paired(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Shapes (n, 1) and (n,) would broadcast to (n, n) without a word."""
        return outputs.reshape(labels.shape) if outputs.numel() == labels.numel() else outputs, labels

    def _check_outputs(self, outputs: Tensor, labels: Tensor) -> None:
        if self.loss in (squared_error, absolute_error) and outputs.numel() != labels.numel():
            raise InputError(
                f"the model gave shape {tuple(outputs.shape)} for regression labels of shape "
                f"{tuple(labels.shape)}; if they are classes, pass kind='classification'"
            )
