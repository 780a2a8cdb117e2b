"""What a picker may know about unlabelled items, and the two ways to call one."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adc_gym.errors import InputError, require_count
from adc_gym.names import resolve


class Candidates(Protocol):
    """Unlabelled items as a model sees them. Each part is computed only if a picker asks for it."""

    def __len__(self) -> int: ...

    def probabilities(self) -> Tensor:
        """Shape (n, classes)."""

    def confidences(self) -> Tensor:
        """The score of each of an image's detections, padded with 0, shape (n, detections)."""

    def samples(self) -> Tensor:
        """Probabilities under several dropout masks or ensemble members, shape (samples, n, classes)."""

    def features(self) -> Tensor:
        """The input of the model's last layer, shape (n, d)."""

    def labelled_features(self) -> Tensor:
        """The same for the items labelled so far, shape (m, d)."""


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
    valid = picks.shape == (count,) and picks.dtype.kind in "iu" and picks.min() >= 0 and picks.max() < len(candidates)
    if not valid or len(np.unique(picks)) < count:
        raise InputError(f"a picker must return {count} distinct indices below {len(candidates)}, not {picks}")
    return picks


def highest(scores: Tensor, count: int) -> Tensor:
    return scores.nan_to_num(-torch.inf).topk(count).indices


def entropy(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-30).log_().mul_(probabilities).sum(-1).neg_()


def pick(
    picker: str | Picker,
    count: int,
    *,
    probabilities: Any = None,
    confidences: Any = None,
    samples: Any = None,
    features: Any = None,
    labelled: Any = None,
    ids: Any = None,
    seed: int = 0,
) -> np.ndarray:
    """The ids of the items to label next, for people with their own trainer.

    The arrays cover all items, labelled or not. Give those that the picker needs; see docs/pickers.md.

    Args:
        count: How many to pick. Fewer come back if fewer are unlabelled.
        probabilities: Shape (n, classes).
        confidences: The score of each detection, padded with 0, shape (n, detections).
        samples: Probabilities under several dropout masks, shape (samples, n, classes).
        features: Shape (n, d).
        labelled: The ids of the items already labelled, or a mask of them.
        ids: Each item's id; by default its row.
    """
    require_count("count", count, least=0)
    given = {"probabilities": probabilities, "confidences": confidences, "samples": samples, "features": features}
    arrays = {name: _checked(name, values) for name, values in given.items() if values is not None}
    sizes = {each.shape[-2] for each in arrays.values()} | (set() if ids is None else {len(ids)})
    if len(sizes) != 1:
        raise InputError(f"give arrays that all have one row per item; the numbers of rows are {sorted(sizes)}")
    names = np.arange(sizes.pop()) if ids is None else np.asarray(ids)
    if ids is not None and pd.Index(names).has_duplicates:
        raise InputError("two items have the same id")
    done = np.asarray([] if labelled is None else list(labelled) if isinstance(labelled, set) else labelled)
    if done.dtype != bool:
        if len(done) == len(names) > 2 and set(done.tolist()) <= {0, 1}:
            raise InputError("labelled looks like a mask of 0 and 1; pass it as booleans, or pass ids")
        rows = pd.Index(names).get_indexer(pd.Index(done))
        if (rows < 0).any():
            raise InputError(f"the labelled id {done[rows < 0].tolist()[0]!r} is not among the items")
        done = np.bincount(rows, minlength=len(names)) > 0
    if done.shape != names.shape:
        raise InputError(f"the mask of labelled items has {len(done)} entries for {len(names)} items")
    picks = apply_picker(get_picker(picker), _Arrays(arrays, done), count, np.random.default_rng(seed))
    return names[np.flatnonzero(~done)[picks]]


def _checked(name: str, values: Any) -> Tensor:
    tensor = (
        values.detach().float()
        if isinstance(values, Tensor)
        else torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
    )
    if tensor.ndim != (3 if name == "samples" else 2):
        shape = "(samples, items, classes)" if name == "samples" else "(items, columns)"
        raise InputError(f"{name} need the shape {shape}, not {tuple(tensor.shape)}")
    if not tensor.numel():
        return tensor
    low, high = tensor.aminmax()
    if not (low.isfinite() and high.isfinite()):
        raise InputError(f"{name} hold a value that is not a finite number")
    if name != "features" and (low < 0 or high > 1.001 or (tensor.shape[-1] < 2 and name != "confidences")):
        raise InputError(f"{name} must lie in [0, 1] with a column per class; apply softmax to logits")
    return tensor


class _Arrays:
    def __init__(self, arrays: dict[str, Tensor], labelled: np.ndarray) -> None:
        self._arrays, self._labelled = arrays, labelled

    def __len__(self) -> int:
        return int((~self._labelled).sum())

    def _rows(self, name: str, mask: np.ndarray) -> Tensor:
        if name not in self._arrays:
            raise InputError(f"this picker needs {name}=")
        values = self._arrays[name]
        return (
            values if mask.all() else values.index_select(-2, torch.from_numpy(np.flatnonzero(mask)).to(values.device))
        )

    def probabilities(self) -> Tensor:
        return self._rows("probabilities", ~self._labelled)

    def confidences(self) -> Tensor:
        return self._rows("confidences", ~self._labelled)

    def samples(self) -> Tensor:
        return self._rows("samples", ~self._labelled)

    def features(self) -> Tensor:
        return self._rows("features", ~self._labelled)

    def labelled_features(self) -> Tensor:
        return self._rows("features", self._labelled)
