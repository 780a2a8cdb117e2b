"""`pick`: any picker on the arrays of a user's own trainer."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adc_gym.errors import InputError, require_count
from adc_gym.picking.candidates import Picker, apply_picker, get_picker
from adc_gym.tasks.multi_label import closest_call

_AXES = {"samples": ["samples", "items", "classes"], "uncertainties": ["kinds", "items", "detections"]}
_UNBOUNDED = ("features", "uncertainties")
_LARGEST_PROBABILITY = 1.001  # It allows for rounding.


def pick(
    picker: str | Picker,
    count: int,
    *,
    probabilities: Any = None,
    confidences: Any = None,
    uncertainties: Any = None,
    samples: Any = None,
    features: Any = None,
    labelled: Any = None,
    ids: Any = None,
    multi_label: bool = False,
    seed: int = 0,
) -> np.ndarray:
    """The ids of the items to label next, for people with their own trainer.

    The arrays cover all items, labelled or not. Give those that the picker needs; see docs/pickers.md.

    Args:
        count: How many to pick. Fewer come back if fewer are unlabelled.
        probabilities: Shape (n, classes).
        confidences: The score of each detection, padded with 0, shape (n, detections).
        uncertainties: Each kind of uncertainty of those detections, shape (kinds, n, detections).
        samples: Probabilities under several dropout masks, shape (samples, n, classes).
        features: Shape (n, d).
        labelled: The ids of the items already labelled, or a mask of them.
        ids: Each item's id; by default its row.
        multi_label: Whether each column of `probabilities` is a yes-or-no question of its own.
    """
    require_count("count", count, least=0)
    given = {"probabilities": probabilities, "confidences": confidences, "samples": samples, "features": features}
    given["uncertainties"] = uncertainties
    arrays = {name: _checked(name, values) for name, values in given.items() if values is not None}
    if multi_label and "probabilities" in arrays:
        arrays["probabilities"] = closest_call(arrays["probabilities"])
    sizes = {each.shape[-2] for each in arrays.values()}
    if ids is not None:
        sizes.add(len(ids))
    if len(sizes) != 1:
        raise InputError(f"give arrays that all have one row per item; the numbers of rows are {sorted(sizes)}")
    names = np.arange(sizes.pop()) if ids is None else np.asarray(ids)
    if ids is not None and pd.Index(names).has_duplicates:
        raise InputError("two items have the same id")
    done = _labelled_mask(labelled, names)
    picks = apply_picker(get_picker(picker), _Arrays(arrays, done), count, np.random.default_rng(seed))
    return names[np.flatnonzero(~done)[picks]]


def _labelled_mask(labelled: Any, ids: np.ndarray) -> np.ndarray:
    if labelled is None:
        return np.zeros(len(ids), bool)
    given = np.asarray(list(labelled) if isinstance(labelled, set) else labelled)
    if given.dtype == bool:
        if given.shape != ids.shape:
            raise InputError(f"the mask of labelled items has {len(given)} entries for {len(ids)} items")
        return given
    if len(given) == len(ids) and len(ids) > 2 and set(given.tolist()) <= {0, 1}:
        raise InputError("labelled looks like a mask of 0 and 1; pass it as booleans, or pass ids")
    rows = pd.Index(ids).get_indexer(pd.Index(given))
    if (rows < 0).any():
        raise InputError(f"the labelled id {given[rows < 0].tolist()[0]!r} is not among the items")
    return np.bincount(rows, minlength=len(ids)) > 0


def _checked(name: str, values: Any) -> Tensor:
    if isinstance(values, Tensor):
        tensor = values.detach().float()
    else:
        tensor = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
    axes = _AXES.get(name, ["items", "columns"])
    if tensor.ndim != len(axes):
        raise InputError(f"{name} need the shape ({', '.join(axes)}), not {tuple(tensor.shape)}")
    if not tensor.numel():
        return tensor
    low, high = tensor.aminmax()
    if not (low.isfinite() and high.isfinite()):
        raise InputError(f"{name} hold a value that is not a finite number")
    is_out_of_range = low < 0 or high > _LARGEST_PROBABILITY
    lacks_classes = tensor.shape[-1] < 2 and name != "confidences"
    if name not in _UNBOUNDED and (is_out_of_range or lacks_classes):
        raise InputError(f"{name} must lie in [0, 1] with a column per class; apply softmax to logits")
    return tensor


class _Arrays:
    def __init__(self, arrays: dict[str, Tensor], labelled: np.ndarray) -> None:
        self._arrays = arrays
        self._labelled = labelled

    def __len__(self) -> int:
        return int((~self._labelled).sum())

    def _rows(self, name: str, mask: np.ndarray) -> Tensor:
        if name not in self._arrays:
            raise InputError(f"this picker needs {name}=")
        values = self._arrays[name]
        if mask.all():
            return values
        return values.index_select(-2, torch.from_numpy(np.flatnonzero(mask)).to(values.device))

    def probabilities(self) -> Tensor:
        return self._rows("probabilities", ~self._labelled)

    @property
    def has_classes(self) -> bool:
        return "probabilities" in self._arrays

    def confidences(self) -> Tensor:
        return self._rows("confidences", ~self._labelled)

    def uncertainties(self) -> Tensor:
        uncertainties = self._rows("uncertainties", ~self._labelled)
        if not len(uncertainties) or uncertainties.shape[1:] != self.confidences().shape:
            raise InputError("uncertainties need the shape of the confidences for each kind")
        return uncertainties

    @property
    def has_boxes(self) -> bool:
        return "confidences" in self._arrays

    def detections(self) -> tuple[Tensor, Tensor]:
        """Their classes are not given, so all count as one."""
        scores = self.confidences()
        return scores, torch.zeros_like(scores, dtype=torch.int64)

    def samples(self) -> Tensor:
        return self._rows("samples", ~self._labelled)

    def features(self) -> Tensor:
        return self._rows("features", ~self._labelled)

    def labelled_features(self) -> Tensor:
        return self._rows("features", self._labelled)

    def recent_features(self) -> Tensor:
        return self.labelled_features()
