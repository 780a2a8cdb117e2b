"""Multi-label classification: an item has any number of the classes, and the model gives a logit for each."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adc_gym.errors import InputError, require_choice
from adc_gym.tasks.metrics import F1_BALANCE, FOR_CLASSES, Metric, Tally, auc, metric_of_class, split_metric_name
from adc_gym.tasks.objectives import Loss, Objective, WithLogits

USUAL_METRIC = "micro-f1"
_MICRO_F1_BALANCE = 0.25  # It moves the threshold to about half of a usual F1, which is where F1 is highest.
_PRIOR_ITEMS = 0.5  # For and against each class.
_DICE_SMOOTHING = 0.2  # So that an item without any class can be easy.
_MOST_CONSTANT = 20  # Classes in a constant answer.


def _tally(outputs: Tensor, labels: Tensor) -> Tally:
    true = labels > 0
    given = outputs > 0
    return Tally(true.sum(0).double(), given.sum(0).double(), (true & given).sum(0).double())


def micro_f1(outputs: Tensor, labels: Tensor) -> Tensor:
    """The F1 of all pairs of an item and a class; 1 if there was nothing to find and nothing was claimed."""
    tally = _tally(outputs, labels)
    return (2 * tally.right.sum() / (tally.true + tally.given).sum()).nan_to_num(1)


def macro_f1(outputs: Tensor, labels: Tensor) -> Tensor:
    return _tally(outputs, labels).f1s().nanmean()


def exact_match(outputs: Tensor, labels: Tensor) -> Tensor:
    return ((outputs > 0) == (labels > 0)).all(1).double().mean()


def balanced_accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean of the recall of yes and of no, averaged over the classes that have both."""
    yes = _tally(outputs, labels)
    rightly_denied = len(labels) - yes.true - yes.given + yes.right
    return (yes.right / yes.true + rightly_denied / (len(labels) - yes.true)).nanmean() / 2


def mean_auc(outputs: Tensor, labels: Tensor) -> Tensor:
    return torch.stack([auc(logits, own.long()) for logits, own in zip(outputs.T, labels.T, strict=True)]).nanmean()


def recall(code: int, outputs: Tensor, labels: Tensor) -> Tensor:
    return _tally(outputs, labels).recalls()[code]


def f1(code: int, outputs: Tensor, labels: Tensor) -> Tensor:
    return _tally(outputs, labels).f1_if_present(code)


_METRICS = {
    "micro-f1": Metric("micro-f1", micro_f1, balance=_MICRO_F1_BALANCE),
    "macro-f1": Metric("macro-f1", macro_f1, balance=F1_BALANCE),
    "accuracy": Metric("accuracy", exact_match),
    "balanced-accuracy": Metric("balanced-accuracy", balanced_accuracy, balance=1),
    "auc": Metric("auc", mean_auc),
}


def binary_cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(outputs, labels, reduction="none").mean(1)


def class_shares(labels: Tensor) -> Tensor:
    """The share of the items that have each class, never quite 0 or 1."""
    return (labels.sum(0) + _PRIOR_ITEMS) / (len(labels) + 2 * _PRIOR_ITEMS)


def rarity_offsets(labels: Tensor, metric: Metric) -> Tensor:
    """What to add to each class's calibrated logit, so that a cut at 0 serves the metric."""
    return -metric.balance * class_shares(labels).logit().clamp(max=0)


def closest_call(probabilities: Tensor) -> Tensor:
    """No and yes for each item's most doubtful class, shape (n, 2), which any picker for one class can rank."""
    yes = probabilities.gather(1, (probabilities - 0.5).abs().argmin(1, keepdim=True))
    return torch.cat([1 - yes, yes], 1)


@dataclass(frozen=True)
class MultiLabel(WithLogits):
    """Labels are rows of 0 and 1, shape (n, classes). The model gives an item every class whose logit is above 0."""

    metric: Metric = _METRICS["accuracy"]
    loss: Loss = binary_cross_entropy

    kind = "multi-label"

    @property
    def has_beliefs(self) -> bool:
        return self.loss is binary_cross_entropy

    def training_losses(self, model: nn.Module, inputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        if self.loss is not binary_cross_entropy:
            return super().training_losses(model, inputs, labels, smoothing)
        logits = self.predict(model, inputs)
        weights = rarity_offsets(labels, self.metric).exp()
        return F.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none", pos_weight=weights).mean(1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return closest_call(outputs.sigmoid())

    def assess(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The difficulty is 1 minus a soft F1 of the item's classes."""
        given = (2 * outputs).sigmoid()
        wrong = (given - labels.float()).abs().sum(1)
        return self._losses(outputs, labels), wrong / (given.sum(1) + labels.sum(1) + _DICE_SMOOTHING)

    def constant_outputs(self, known: Tensor, labels: Tensor) -> Tensor:
        """The commonest classes, as many of them as score best."""
        ranks = known.sum(0).argsort(descending=True).argsort()
        answers = [torch.where(ranks < count, 1.0, -1.0) for count in range(min(len(ranks), _MOST_CONSTANT) + 1)]
        best = max(answers, key=lambda answer: self.metric.sign * self.score(answer.expand(len(known), -1), known))
        return best.expand(len(labels), -1)

    def chance_losses(self, outputs: Tensor, labels: Tensor, bought: Tensor) -> None:
        return None

    def _are_independent(self, outputs: Tensor) -> bool:
        return True

    def _paired(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, labels.float()

    def _check_outputs(self, outputs: Tensor, labels: Tensor) -> None:
        if outputs.shape != labels.shape:
            raise InputError(
                f"the model gave shape {tuple(outputs.shape)} for {len(labels)} items, but multi-label "
                f"classification needs one output for each of the {len(self.classes)} classes"
            )


def multi_label_objective(classes: Sequence[str | int], metric_name: str | None) -> Objective:
    kind, wanted = split_metric_name(metric_name or USUAL_METRIC)
    choice = kind if wanted is None else f"{kind}:CLASS"
    require_choice("metric for multi-label classification", choice, [USUAL_METRIC, *FOR_CLASSES])
    if wanted is None:
        return MultiLabel(_METRICS[kind], classes=tuple(classes))
    metric = metric_of_class(kind, wanted, classes, recall if kind == "recall" else f1)
    return MultiLabel(metric, classes=tuple(classes))
