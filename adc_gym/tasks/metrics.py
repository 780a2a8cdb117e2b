"""The scores that a source can be judged by, and the emphasis that each puts on classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import bdtrc
from torch import Tensor

from adc_gym.data.spelling import find_values
from adc_gym.data.tables import listed
from adc_gym.errors import InputError, require_choice

FOR_CLASSES = ("accuracy", "balanced-accuracy", "macro-f1", "auc", "recall:CLASS", "f1:CLASS")
FOR_NUMBERS = ("rmse", "mae")
LEAST_ITEMS_FOR_SHARES = 50
_DOMINANT_SHARE = 0.85  # A constant answer scores this accuracy, which hides what happens to the other classes.
_COMMON_SHARE = 0.75
_FALSE_ALARMS = 0.05  # The chance that some source with few items looks dominated by a class that is merely common.
F1_BALANCE = 0.5  # F1 also counts false alarms, so its best threshold lies between those of the two accuracies.


@dataclass(frozen=True)
class Metric:
    """A source's score: `compute(outputs, labels)` over all of its items gives one number, or NaN if it is undefined.

    Attributes:
        balance: How far training should make up for rare classes, from 0 (not at all) to 1 (as if all were as common).
        focus: The one class that the metric is about, if there is one.
        is_own: Whether the user wrote it, for outputs as their model gives them.
    """

    name: str
    compute: Callable[[Tensor, Tensor], Any]
    higher_is_better: bool = True
    balance: float = 0.0
    focus: int | None = None
    is_own: bool = False

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def class_weights(self, counts: Tensor) -> Tensor:
        """A weight per class for items with these class `counts`, shape (..., classes). Their mean weight is 1."""
        counts = counts.float().clamp(min=torch.finfo().eps)
        total = counts.sum(-1, keepdim=True)
        rivalling = counts
        if self.focus is not None:  # The other classes count as one, and the focus never as less than they do.
            own = counts[..., self.focus, None]
            is_focus = torch.arange(counts.shape[-1], device=counts.device) == self.focus
            rivalling = torch.where(is_focus, torch.minimum(own, total - own), total - own)
        weights = rivalling.clamp(min=torch.finfo().eps) ** -self.balance
        return weights * total / (weights * counts).sum(-1, keepdim=True)


class Tally(NamedTuple):
    """Per class: the items that have it, those that were given it, and those that were given it rightly."""

    true: Tensor
    given: Tensor
    right: Tensor

    def recalls(self) -> Tensor:
        return self.right / self.true

    def f1s(self) -> Tensor:
        return 2 * self.right / (self.true + self.given)

    def f1_if_present(self, code: int) -> Tensor:
        return self.f1s().where(self.true > 0, torch.nan)[code]


def as_logits(outputs: Tensor) -> Tensor:
    """One logit per class; a single output is taken as the logit of the second of two."""
    return outputs if outputs.ndim == 2 and outputs.shape[1] > 1 else F.pad(outputs.reshape(-1, 1), (1, 0))


def _tally(outputs: Tensor, labels: Tensor) -> Tally:
    logits = as_logits(outputs)
    num_classes = logits.shape[1]
    highest, answers = logits.max(1)
    answered = ~highest.isnan()
    return Tally(
        labels.bincount(minlength=num_classes).double(),
        answers[answered].bincount(minlength=num_classes).double(),
        labels[answered & (answers == labels)].bincount(minlength=num_classes).double(),
    )


def accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    return _tally(outputs, labels).right.sum() / len(labels)


def balanced_accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean recall of the classes that the items have."""
    return _tally(outputs, labels).recalls().nanmean()


def macro_f1(outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean F1 of the classes that the items have or were given."""
    return _tally(outputs, labels).f1s().nanmean()


def recall(code: int, outputs: Tensor, labels: Tensor) -> Tensor:
    return _tally(outputs, labels).recalls()[code]


def f1(code: int, outputs: Tensor, labels: Tensor) -> Tensor:
    return _tally(outputs, labels).f1_if_present(code)


def auc(outputs: Tensor, labels: Tensor) -> Tensor:
    """The area under the ROC curve of each class against the rest, averaged over the classes that the items have."""
    present = labels.unique()
    scores = as_logits(outputs).double().log_softmax(1)[:, present].T.contiguous()
    if scores.isnan().any():
        return torch.tensor(torch.nan)
    ordered = scores.sort(1).values
    ranks = (torch.searchsorted(ordered, scores) + torch.searchsorted(ordered, scores, right=True) + 1) / 2
    members = labels == present[:, None]
    num_members = members.sum(1)
    wins = (ranks.double() * members).sum(1) - num_members * (num_members + 1) / 2
    return (wins / (num_members * (len(labels) - num_members))).nanmean()


def root_mean_squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).double().square().mean().sqrt()


def mean_absolute_error(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs - labels).double().abs().mean()


METRICS = {
    "accuracy": Metric("accuracy", accuracy),
    "balanced-accuracy": Metric("balanced-accuracy", balanced_accuracy, balance=1),
    "macro-f1": Metric("macro-f1", macro_f1, balance=F1_BALANCE),
    "auc": Metric("auc", auc, balance=1),
    "rmse": Metric("RMSE", root_mean_squared_error, higher_is_better=False),
    "mae": Metric("MAE", mean_absolute_error, higher_is_better=False),
}


def get_metric(name: str, classes: Sequence[str | int]) -> Metric:
    """`classes` is empty for regression."""
    kind, wanted = split_metric_name(name)
    choice = kind if wanted is None else f"{kind}:CLASS"
    if classes:
        require_choice("metric for classification", choice, FOR_CLASSES)
    else:
        require_choice("metric for regression", choice, FOR_NUMBERS)
    if wanted is None:
        return METRICS[kind]
    return metric_of_class(kind, wanted, classes, recall if kind == "recall" else f1)


def split_metric_name(name: str) -> tuple[str, str | None]:
    """The kind of metric, and the class that it names, if any."""
    kind, colon, wanted = str(name).partition(":")
    return kind.strip().lower().replace("_", "-"), wanted.strip() if colon else None


def metric_of_class(kind: str, wanted: str, classes: Sequence[str | int], compute: Callable[..., Tensor]) -> Metric:
    """The `recall` or `f1` of the class `wanted`, however that is spelt. `compute` takes the class's index first."""
    names = [str(each) for each in classes]
    (code,) = find_values([wanted], names)
    if code < 0:
        raise InputError(f"the metric names the class {wanted!r}, but the classes are {listed(names)}")
    balance = 1 if kind == "recall" else F1_BALANCE
    return Metric(f"{kind}:{names[code]}", partial(compute, code), balance=balance, focus=code)


def usual_metric(labels: np.ndarray, sources: np.ndarray) -> str:
    """Accuracy, unless one class so dominates a source, or all items, that a constant answer would score well."""
    pairs, counts = np.unique(sources * (labels.max() + 1) + labels, return_counts=True)
    owners = pairs // (labels.max() + 1)
    largest = np.zeros(owners.max() + 1, np.int64)
    np.maximum.at(largest, owners, counts)
    largest = np.append(largest, np.bincount(labels).max())
    sizes = np.append(np.bincount(sources), len(labels))
    by_chance = bdtrc(largest - 1, sizes, _COMMON_SHARE)  # Of so many in one class, if it is merely common.
    is_telling = (sizes >= LEAST_ITEMS_FOR_SHARES) | (by_chance * len(sizes) < _FALSE_ALARMS)
    # Within a source of one class the two metrics are the same.
    is_dominated = is_telling & (largest >= _DOMINANT_SHARE * sizes) & (largest < sizes)
    return "balanced-accuracy" if is_dominated.any() else "accuracy"
