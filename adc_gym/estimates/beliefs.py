"""What a model's outputs say about the labels behind them, once the prediction log has calibrated them."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.tasks.metrics import as_logits
from adc_gym.tasks.multi_label import MultiLabel, rarity_offsets
from adc_gym.tasks.objectives import Objective

_SHARPNESSES = 2 ** torch.linspace(-2, 2, 17)
_PRIOR_STRENGTH = 5.0  # Log-likelihood that a factor of e in sharpness must earn.
_PRIOR_ITEMS_PER_CLASS = 1.0
_OFFSET_STEPS = 20
_SURE_LOGIT = 30.0


@dataclass(frozen=True)
class ClassBeliefs:
    """Probabilities softmax(sharpness x logits + offsets). The offsets undo a metric's emphasis on rare classes."""

    sharpness: float
    offsets: Tensor

    @classmethod
    def fit(cls, outputs: Tensor, labels: Tensor, objective: Objective) -> "ClassBeliefs":
        logits = _logits(outputs)
        offsets = logits.new_zeros(len(objective.classes))
        if not len(labels):
            return cls(1.0, offsets)
        if objective.metric.balance:
            observed = labels.bincount(minlength=len(offsets)) + _PRIOR_ITEMS_PER_CLASS
            for _ in range(_OFFSET_STEPS):
                expected = (logits + offsets).softmax(1).sum(0) + _PRIOR_ITEMS_PER_CLASS
                offsets = offsets + (observed / expected).log()
        losses = torch.stack(
            [F.cross_entropy(each * logits + offsets, labels, reduction="sum") for each in _SHARPNESSES]
        )
        return cls(_best_sharpness(losses), offsets)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return (self.sharpness * _logits(outputs) + self.offsets).softmax(1)

    def imagine(self, outputs: Tensor, num_draws: int, generator: torch.Generator) -> Tensor:
        """`num_draws` labels for each item, next to each other. They are stratified, which steadies their scores."""
        ends = self.probabilities(outputs).cumsum(1)
        starts = torch.rand((len(outputs), 1), generator=generator, device=ends.device)
        draws = (torch.arange(num_draws, device=ends.device) + starts) / num_draws
        return torch.searchsorted(ends, draws).clamp_(max=ends.shape[1] - 1).flatten()

    def perfect_outputs(self, labels: Tensor) -> Tensor:
        return _SURE_LOGIT * F.one_hot(labels, len(self.offsets)).float()


@dataclass(frozen=True)
class LabelSetBeliefs:
    """Each class on its own, with the probability sigmoid(sharpness x (logit - offset))."""

    sharpness: float
    offsets: Tensor

    @classmethod
    def fit(cls, outputs: Tensor, labels: Tensor, bought: Tensor, objective: Objective) -> "LabelSetBeliefs":
        offsets = rarity_offsets(bought, objective.metric)
        logits = _logits(outputs) - offsets
        losses = torch.stack(
            [
                F.binary_cross_entropy_with_logits(each * logits, labels.float(), reduction="sum")
                for each in _SHARPNESSES
            ]
        )
        return cls(_best_sharpness(losses), offsets)

    def imagine(self, outputs: Tensor, num_draws: int, generator: torch.Generator) -> Tensor:
        probabilities = (self.sharpness * (_logits(outputs) - self.offsets)).sigmoid()
        return torch.bernoulli(probabilities.repeat_interleave(num_draws, 0), generator=generator)

    def perfect_outputs(self, labels: Tensor) -> Tensor:
        return _SURE_LOGIT * (2 * labels.float() - 1)


@dataclass(frozen=True)
class NumberBeliefs:
    """Normal errors with one spread per output."""

    spread: Tensor

    @classmethod
    def fit(cls, outputs: Tensor, labels: Tensor, bought: Tensor) -> "NumberBeliefs":
        errors = outputs.reshape(labels.shape) - labels if len(labels) else bought - bought.mean(0)
        return cls(errors.square().mean(0).sqrt())

    def imagine(self, outputs: Tensor, num_draws: int, generator: torch.Generator) -> Tensor:
        means = outputs.reshape(len(outputs), *self.spread.shape).repeat_interleave(num_draws, 0)
        return means + self.spread * torch.randn(means.shape, generator=generator, device=means.device)

    def perfect_outputs(self, labels: Tensor) -> Tensor:
        return labels


Beliefs = ClassBeliefs | LabelSetBeliefs | NumberBeliefs


def fit_beliefs(objective: Objective, outputs: Tensor, labels: Tensor, bought: Tensor) -> Beliefs:
    """From logged outputs and their labels, of which there may be none. `bought` holds all labels so far."""
    if isinstance(objective, MultiLabel):
        return LabelSetBeliefs.fit(outputs, labels, bought, objective)
    if objective.classes:
        return ClassBeliefs.fit(outputs, labels, objective)
    return NumberBeliefs.fit(outputs, labels, bought)


def _best_sharpness(losses: Tensor) -> float:
    return float(_SHARPNESSES[(losses + _PRIOR_STRENGTH * _SHARPNESSES.log().square()).argmin()])


def _logits(outputs: Tensor) -> Tensor:
    return as_logits(outputs).nan_to_num(0, _SURE_LOGIT, -_SURE_LOGIT)
