"""Tasks from arrays, tensors and torch Datasets. The inputs are never copied."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import Dataset, TensorDataset
from torchvision.transforms.functional import pil_to_tensor

from adc_gym.data.array_images import is_image
from adc_gym.data.cells import to_codes
from adc_gym.data.default_backbones import photograph_backbone
from adc_gym.data.encoders import ArrayEncoder
from adc_gym.data.roles import MAX_CLASSES, class_values, looks_like_classes
from adc_gym.data.split import Split, as_tensor
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import assemble
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.task import Encoded, Task

_MOST_CHANNELS = 4
_TARGETS_CHECKED = 50


class _Part(NamedTuple):
    """The pool or the test set, as the caller gave it."""

    inputs: Any
    labels: Any
    sources: Any


def task_from_arrays(
    inputs: Any,
    labels: Any,
    sources: Any,
    *,
    test: tuple[Any, Any, Any] | None = None,
    device: str | None = None,
    **options: Any,
) -> Task:
    """A task from an input, a label and a source per item.

    Args:
        inputs: An array or tensor with items along its first axis.
        labels: Class names, class indices or numbers. Float labels mean regression.
        sources: Each item's source, by name or number.
        test: Inputs, labels and sources to test on. Without them a share of each source is held out.
        device: Where a pretrained backbone runs; by default CUDA if present.
        **options: See `TaskOptions`.
    """
    chosen = TaskOptions(**options)
    parts = [_Part(inputs, labels, sources)]
    if test:
        parts.append(_Part(*test))
    arrays = [_as_rows(part.inputs) for part in parts]
    for rows, part in zip(arrays, parts, strict=True):
        if len(part.labels) != len(rows) or len(part.sources) != len(rows) or not len(rows):
            raise InputError(f"there are {len(rows)} inputs, {len(part.labels)} labels and {len(part.sources)} sources")
    takes_any_layout = chosen.model in ("mlp", "linear") or (chosen.has_own_model and not chosen.takes_features)
    encoder = None if takes_any_layout else _image_layout(arrays[0])
    all_sources = np.concatenate([_numpy(part.sources) for part in parts])
    source_codes, source_names = _codes("source", all_sources)
    all_labels = np.concatenate([_numpy(part.labels) for part in parts])
    targets, classes = _targets(all_labels, chosen, arrays[0])

    if test:
        chosen.refuse_test_share()
    splits = []
    start = 0
    for rows in arrays:
        own = slice(start, start + len(rows))
        start += len(rows)
        encoded = encoder.encode(rows) if encoder else rows
        splits.append(Split(encoded, targets[own], np.arange(len(rows)), source_codes[own]))
    pool, held = splits if test else chosen.hold_out(splits[0])
    raw = Encoded(encoder, pool.inputs, held.inputs)
    encoded = raw
    if chosen.takes_features:
        backbone = chosen.backbone or photograph_backbone(pool.take_inputs(np.arange(1)), device)
        if backbone:
            if not is_image(pool.take_inputs(np.arange(1))):
                raise InputError(f"unknown model {backbone!r} for these arrays; a pretrained backbone needs images")
            pretrained = ArrayEncoder(encoder.layout if encoder else "CHW", backbone)
            features = [pretrained.encode(rows, device) for rows in arrays]
            encoded = Encoded(pretrained, features[0], features[-1])
    named = encoded if chosen.backbone else raw
    return assemble(chosen, pool, held, source_names, classes, encoded=encoded, raw=named)


def task_from_dataset(
    dataset: Dataset, sources: Sequence[Any], *, test: tuple[Dataset, Sequence[Any]] | None = None, **options: Any
) -> Task:
    """A task from a Dataset of (input, label) pairs. An item is loaded when it is bought or tested on.

    The labels are read from `dataset.targets` if those agree with a sample of the items, and otherwise
    in one pass over the items.
    """
    held = None
    if test is not None:
        test_inputs, test_labels = _unpack(test[0])
        held = (test_inputs, test_labels, test[1])
    inputs, labels = _unpack(dataset)
    return task_from_arrays(inputs, labels, sources, test=held, **options)


@dataclass(frozen=True)
class _DatasetInputs:
    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, ids: np.ndarray) -> torch.Tensor:
        items = [self.dataset[index][0] for index in ids.tolist()]
        tensors = [pil_to_tensor(item) if isinstance(item, Image.Image) else as_tensor(item) for item in items]
        shapes = {tuple(tensor.shape) for tensor in tensors}
        if len(shapes) > 1:
            raise InputError(f"the dataset's inputs differ in shape ({sorted(shapes)[:2]}); resize or pad them")
        return torch.stack(tensors)


def _unpack(dataset: Any) -> tuple[Any, Any]:
    if type(dataset) is TensorDataset:
        return dataset.tensors[0], dataset.tensors[1]
    labels = getattr(dataset, "targets", ())
    with torch.random.fork_rng(devices=[]):
        if not _targets_agree(dataset, labels):
            labels = [_numpy(dataset[index][1]) for index in range(len(dataset))]
    return _DatasetInputs(dataset), labels


def _targets_agree(dataset: Any, targets: Any) -> bool:
    """Checked on a sample of the items, since `__getitem__` may remap the targets."""
    if len(targets) != len(dataset):
        return False
    sample = range(0, len(dataset), len(dataset) // _TARGETS_CHECKED + 1)
    return all(np.array_equal(_numpy(dataset[index][1]), _numpy(targets[index])) for index in sample)


def _numpy(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _as_rows(inputs: Any) -> Any:
    if isinstance(inputs, _DatasetInputs):
        return inputs
    array = inputs if isinstance(inputs, torch.Tensor) else np.asarray(inputs)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biuf":
        raise InputError("inputs must be numbers; for text or mixed columns use task_from_table")
    if array.ndim < 2:
        raise InputError(f"inputs need the shape (items, features, ...), not {tuple(array.shape)}")
    return array


def _image_layout(rows: Any) -> ArrayEncoder | None:
    shape: Any = getattr(rows, "shape", ())
    if len(shape) == 3 and rows.dtype in (np.uint8, torch.uint8):
        return ArrayEncoder("HW")
    if len(shape) == 4:
        _, height, _, channels = shape
        if channels <= _MOST_CHANNELS and height > _MOST_CHANNELS:
            return ArrayEncoder("HWC")
    return None


def _codes(role: str, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if values.ndim != 1:
        raise InputError(f"give one {role} per item, not an array of shape {values.shape}")
    codes, names = to_codes(pd.Series(values))
    if (codes < 0).any():
        raise InputError(f"item {codes.argmin()} has no {role}")
    return codes, names


def _targets(labels: np.ndarray, options: TaskOptions, inputs: Any) -> tuple[np.ndarray, tuple[str | int, ...] | None]:
    whole = labels.dtype.kind in "iu"
    if whole and labels.shape[1:] == (1,):
        labels = labels[:, 0]
    perceptual = getattr(inputs, "ndim", 4) > 2 or options.has_own_model
    are_classes = looks_like_classes(labels, perceptual=perceptual) if whole else labels.dtype.kind != "f"
    guessed_kind = "classification" if are_classes else "regression"
    if (options.kind or guessed_kind) == "regression":
        values = labels.astype(np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"the label of item {np.argwhere(~np.isfinite(values))[0, 0]} is not a finite number")
        return values, None
    if whole and options.has_own_model and labels.min() >= 0 and labels.max() < MAX_CLASSES:
        return labels.astype(np.int64), tuple(range(labels.max() + 1))  # The model's own output indices.
    codes, names = _codes("label", labels)
    if labels.dtype == bool and len(names) == 2:
        return codes, (False, True)
    return codes, class_values(names)
