"""Labels that come as arrays or lists: which are missing, and whether the others are classes or numbers."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from adc_gym.data.arrays import in_native_order, num_items, plain
from adc_gym.data.cells import missing_labels, to_codes
from adc_gym.data.label_sets import MULTI_LABEL, encode_lists, encode_rows, is_list
from adc_gym.data.label_values import ask_if_unsure, looks_like_classes, marked_unlabelled
from adc_gym.data.roles import MAX_CLASSES, class_values
from adc_gym.errors import InputError


class Labels(NamedTuple):
    """A label for each item, of which only the `known` ones mean anything. `classes` is None for regression."""

    values: np.ndarray
    classes: tuple[str | int, ...] | None
    known: np.ndarray


def joined(parts: Sequence[Any]) -> np.ndarray:
    """One array from the pool's values and the test set's. Lists of classes become an array of lists."""
    arrays = [_as_array(part) for part in parts]
    if len({(array.dtype.kind in "biuf", array.shape[1:]) for array in arrays}) == 1:
        return np.concatenate(arrays)
    return _as_array([cell for array in arrays for cell in array])


def read_labels(parts: Sequence[Any], kind: str | None, *, perceptual: bool, own_model: bool, own_loss: bool) -> Labels:
    """docs/own-models.md has the rules. `parts` are the labels of the pool and perhaps of a test set."""
    if isinstance(parts[0], pd.DataFrame):
        parts = [part[parts[0].columns] if isinstance(part, pd.DataFrame) else part for part in parts]
    labels = joined(parts)
    is_column = labels.shape[1:] == (1,) and (labels.dtype.kind != "f" or kind or _are_bits(labels))
    if is_column and not (own_loss and labels.dtype.kind == "f"):
        labels = labels[:, 0]
    known = ~_missing(labels, kind, num_items(parts[0]))
    if not known.any():
        raise InputError("no item has a label")
    given = labels[known]
    if own_loss and given.dtype.kind == "f" and kind is None:
        kind = "regression"  # Such a loss was written for floats.
    if kind is None and given.ndim == 1 and given.dtype.kind in "iu" and not own_model:
        ask_if_unsure(given, "the labels", perceptual=perceptual)
    classes = None
    if kind == "regression":
        values = _numbers(given)
    elif given.ndim > 1 or kind == MULTI_LABEL or (given.dtype == object and any(map(is_list, given))):
        values, classes = _several(given, kind, getattr(parts[0], "columns", None))
    elif kind or _are_classes(given, perceptual=perceptual or own_model, some_missing=not known.all()):
        values, classes = _classes(given, own_model=own_model)
    else:
        values = _numbers(given)
    everything = np.zeros((len(labels), *values.shape[1:]), values.dtype)
    everything[known] = values
    return Labels(everything, classes, known)


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return values.numpy(force=True)
    if sparse.issparse(values):
        return values.toarray()
    if isinstance(values, pd.DataFrame | pd.Series):
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and values.dtype != object:
        return in_native_order(np.asarray(values))
    cells = [plain(cell) for cell in values]
    if _are_rows_of_numbers(cells):
        width = len(next(filter(is_list, cells)))
        return np.array([cell if is_list(cell) else [np.nan] * width for cell in cells])
    return pd.Series([np.nan if _is_gap(cell) else cell for cell in cells], dtype=object).infer_objects().to_numpy()


def _is_gap(cell: Any) -> bool:
    return cell is None or cell is pd.NA


def _are_rows_of_numbers(cells: Sequence[Any]) -> bool:
    rows = [cell for cell in cells if cell is not None]
    if not rows or not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
        return False
    return bool(rows[0]) and all(isinstance(value, Real | list) for row in rows for value in row)


def _missing(labels: np.ndarray, kind: str | None, pool_size: int) -> np.ndarray:
    """None and NaN, and the marks that a table may have too, such as -1."""
    are_numbers = labels.dtype.kind in "biuf"
    if labels.ndim > 1:
        return np.isnan(labels).reshape(len(labels), -1).any(1) if are_numbers else np.zeros(len(labels), bool)
    if labels.dtype.kind == "f" and not np.array_equal(labels, labels.round(), equal_nan=True):
        return np.isnan(labels)
    column = pd.Series(labels if are_numbers else ["list" if is_list(cell) else cell for cell in labels])
    held_out = np.arange(len(labels)) >= pool_size
    return missing_labels(column) | marked_unlabelled(column, "the labels", held_out=held_out, is_sure=kind is not None)


def _are_bits(labels: np.ndarray) -> bool:
    return bool(((labels == 0) | (labels == 1) | np.isnan(labels)).all())


def _are_classes(labels: np.ndarray, *, perceptual: bool, some_missing: bool) -> bool:
    """Floats are classes only if they are 0 and 1, or if a NaN may have made them of whole numbers."""
    if labels.dtype.kind not in "iuf":
        return True
    if labels.dtype.kind == "f" and not some_missing:
        return _are_bits(labels)
    return looks_like_classes(labels, perceptual=perceptual)


def _numbers(labels: np.ndarray) -> np.ndarray:
    try:
        values = labels.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(f"the labels of a regression must be numbers ({error})") from error
    if not np.isfinite(values).all():
        raise InputError("a label is not a finite number")
    return values


def _classes(labels: np.ndarray, *, own_model: bool) -> tuple[np.ndarray, tuple[str | int, ...]]:
    are_whole = labels.dtype.kind in "iuf" and (labels == labels.round()).all()
    if are_whole and own_model and labels.min() >= 0 and labels.max() < MAX_CLASSES:
        return labels.astype(np.int64), tuple(range(int(labels.max()) + 1))  # The model's own output indices.
    codes, names = to_codes(pd.Series(labels))
    return codes, (False, True) if labels.dtype == bool and len(names) == 2 else class_values(names)


def _several(labels: np.ndarray, kind: str | None, columns: Any) -> tuple[np.ndarray, tuple[str | int, ...] | None]:
    """For labels with several values to an item: one-hot or multi-hot rows, numbers, or lists of classes."""
    are_numbers = labels.dtype.kind in "biuf"
    if labels.ndim > 2 and kind:
        raise InputError(f"give one label or one row of labels per item, not an array of shape {labels.shape}")
    if are_numbers and labels.ndim == 2 and _are_bits(labels):
        names = range(labels.shape[1]) if columns is None else columns
        return encode_rows(labels, kind), class_values([str(name) for name in names])
    if are_numbers and kind is None:
        return _numbers(labels), None
    may_be_lists = kind == MULTI_LABEL and labels.dtype.kind in "iu" and labels.min() >= 0
    if are_numbers and labels.ndim == 2 and not may_be_lists:
        raise InputError("rows of labels must hold only 0 and 1; for one label per item, pass their argmax")
    values, names = encode_lists([list(cell) if is_list(cell) else [cell] for cell in labels], kind)
    return values, class_values(names)
