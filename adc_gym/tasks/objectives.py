"""What it means to do well on an item. Kinds of task differ only here and in their models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.errors import InputError
from adc_gym.tasks.metrics import METRICS, Metric, as_logits, get_metric
from adc_gym.tasks.models import Rescale
from adc_gym.tasks.outputs import call_network, gives_probabilities, to_logits, to_probabilities

Loss = Callable[[Tensor, Tensor], Tensor]
_CHANCE_LABELS = 24  # About this many bought labels stand for what chance might give.
_UNSHRINKING_GAINS = (1, 1.4, 2)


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
        others = _sample_of(bought)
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


def _sample_of(labels: Tensor) -> Tensor:
    return labels[:: max(len(labels) // _CHANCE_LABELS, 1)]


def bounded(losses: Tensor) -> Tensor:
    """1 - exp(-loss). For cross-entropy, that is 1 minus the probability of the true class."""
    return -torch.expm1(-losses.clamp(min=0))


def mean_loss(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    return loss(outputs, labels).mean()


def cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(as_logits(outputs), labels, reduction="none")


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


def squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).square()


def absolute_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).abs()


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
                useless = (outputs - labels).square().mean() > 0.5 * labels.var(0, correction=0).mean()
                module.wanted = bool(useless and outputs.abs().mean() < 3)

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
        mean = _sample_of(bought).mean(0)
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


def objective_for(classes: Sequence[str | int], metric_name: str) -> Objective:
    """`classes` is empty for regression."""
    metric = get_metric(metric_name, classes)
    if classes:
        return Classification(metric, classes=tuple(classes))
    return Regression(metric, absolute_error if metric is METRICS["mae"] else squared_error)
