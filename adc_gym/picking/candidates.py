"""What a picker may know about unlabelled items, and how one is called."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from adc_gym.errors import InputError
from adc_gym.names import resolve

_LEAST_SCORE = 0.1
_FAINT_WEIGHT = 1e-4


class Candidates(Protocol):
    """Unlabelled items as a model sees them. Each part is computed only if a picker asks for it."""

    def __len__(self) -> int: ...

    def probabilities(self) -> Tensor:
        """Shape (n, classes)."""

    @property
    def has_classes(self) -> bool: ...

    def confidences(self) -> Tensor:
        """The score of each of an image's detections, padded with 0, shape (n, detections)."""

    def uncertainties(self) -> Tensor:
        """Each kind of uncertainty of those detections, from a mixture head, shape (kinds, n, detections)."""

    @property
    def has_boxes(self) -> bool: ...

    def detections(self) -> tuple[Tensor, Tensor]:
        """The `confidences`, and the class of each detection, padded with -1."""

    def samples(self) -> Tensor:
        """Probabilities under several dropout masks or ensemble members, shape (samples, n, classes)."""

    def features(self) -> Tensor:
        """The input of the model's last layer, shape (n, d)."""

    def labelled_features(self) -> Tensor:
        """The same for the items labelled so far, shape (m, d)."""

    def recent_features(self) -> Tensor:
        """The same for as many of the latest as come cheaply. No rows if the model has not learnt from any."""


Picker = Callable[[Candidates, int, np.random.Generator], Any]


def get_picker(picker: str | Picker) -> Picker:
    found = resolve("picker", picker) if isinstance(picker, str) else picker
    if not callable(found):
        raise InputError(f"{picker!r} is not a picker: it must be a function of (candidates, count, rng)")
    return found


def apply_picker(picker: Picker, candidates: Candidates, count: int, rng: np.random.Generator) -> np.ndarray:
    """Call a picker, and refuse picks that would be bought twice."""
    count = min(count, len(candidates))
    if not count:
        return np.zeros(0, np.int64)
    picks = torch.as_tensor(picker(candidates, count, rng), device="cpu").numpy()
    are_indices = picks.shape == (count,) and picks.dtype.kind in "iu"
    if not are_indices or picks.min() < 0 or picks.max() >= len(candidates) or len(np.unique(picks)) < count:
        raise InputError(f"a picker must return {count} distinct indices below {len(candidates)}, not {picks}")
    return picks


def highest(scores: Tensor, count: int) -> Tensor:
    return scores.nan_to_num(-torch.inf).topk(count).indices


def two_likeliest(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Each item's highest and second highest probability."""
    first, likeliest = probabilities.max(1, keepdim=True)
    return first[:, 0], probabilities.scatter(1, likeliest, 0).amax(1)


def detection_entropies(scores: Tensor) -> Tensor:
    """The binary entropy of each detection. Faint ones are many and would drown the rest, so they only break ties."""
    entropies = entropy(torch.stack([scores, 1 - scores], 2))
    return entropies * torch.where(scores >= _LEAST_SCORE, 1, _FAINT_WEIGHT)


def entropy(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-30).log_().mul_(probabilities).sum(-1).neg_()
