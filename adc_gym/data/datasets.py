"""The items of a torch or Hugging Face Dataset: which field is the label, and reading the others when needed."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import TensorDataset

from adc_gym.data.arrays import InputForm, Key, LazyRows, Part, field_of, in_native_order, pack, plain, refuse_infinite
from adc_gym.data.split import as_tensor
from adc_gym.data.tables import listed
from adc_gym.errors import InputError

_LABEL_NAMES = ("label", "labels", "target", "targets", "y", "class")
_BOX_NAMES = {"boxes", "bbox", "bboxes", "bndbox", "annotation", "objects"}
_TARGETS_CHECKED = 50


def _is_dataset(data: Any) -> bool:
    is_records = isinstance(data, list) and bool(data) and isinstance(data[0], Mapping)
    return is_records or isinstance(data, torch.utils.data.Dataset) or hasattr(data, "with_format")


def fields_of(item: Any) -> dict[Key, Any]:
    """An item's fields by name, or by place. A dict in a tuple adds its own fields, and a tuple in first place too."""
    if isinstance(item, Mapping):
        return dict(item)
    if not isinstance(item, tuple | list):
        return {0: item}
    has_several_inputs = isinstance(item[0], tuple | list) and all(hasattr(each, "shape") for each in item[0])
    fields: dict[Key, Any] = {}
    for place, value in enumerate([*item[0], *item[1:]] if has_several_inputs else item):
        fields |= value if isinstance(value, Mapping) else {place: value}
    return fields


def is_single(value: Any) -> bool:
    """Whether it is one number or one text."""
    return value is None or isinstance(value, str | Number) or getattr(value, "shape", None) == ()


def holds_numbers(value: Any) -> bool:
    try:
        _tensor(value)
    except (TypeError, ValueError, RuntimeError):
        return False
    return True


def first_fields(dataset: Any) -> dict[Key, Any]:
    if isinstance(dataset, Mapping):
        raise InputError(f"this holds the splits {listed(dataset)}; pass one of them, and another as test")
    if not hasattr(dataset, "__len__") or isinstance(dataset, torch.utils.data.IterableDataset):
        raise InputError("the Dataset needs a length and items by number; put an iterable one in a list")
    if isinstance(dataset, torch.utils.data.DataLoader):
        raise InputError("this is a DataLoader; pass its `dataset`")
    if not len(dataset):
        raise InputError("the Dataset has no items")
    return fields_of(dataset[0])


def label_key(dataset: Any, given: Key | None) -> Key:
    """The field that is surely the label."""
    fields = first_fields(dataset)
    if given is not None:
        given = given % len(fields) if isinstance(given, int) and given < 0 else given
        if given not in fields:
            raise InputError(f"the Dataset's items have no field {given!r}; they have {listed(fields)}")
        return given
    if _holds_boxes(fields):
        raise InputError(
            "the Dataset's targets hold boxes; for detection, give task_from_boxes its COCO, YOLO or VOC files"
        )
    names = {str(key).casefold(): key for key in fields}
    found = [names[name] for name in _LABEL_NAMES if name in names]
    item = dataset[0]
    if not found and isinstance(item, tuple | list) and len(item) == 2 and not isinstance(item[1], Mapping):
        return list(fields)[-1]
    places = [key for key in list(fields)[1:] if isinstance(key, int)]
    found = found or [key for key in places if _may_be_labels(dataset, key, fields)]
    if len(found) != 1:
        raise InputError(
            f"the Dataset's items have the fields {listed(fields)}; say which is the label with label_column="
        )
    return found[0]


def read_field(dataset: Any, key: Key) -> Any:
    """That field of every item. A copy that the Dataset keeps is used if it agrees with a sample of the items."""
    if type(dataset) is TensorDataset and isinstance(key, int):
        return dataset.tensors[key]

    def value(index: int) -> Any:
        return plain(field_of(fields_of(dataset[index]), key))

    kept = getattr(dataset, "targets", ())
    if key in getattr(dataset, "column_names", ()):
        kept = dataset.with_format(None)[key][:]
    sample = range(0, len(dataset), len(dataset) // _TARGETS_CHECKED + 1)
    if len(kept) == len(dataset) and all(value(index) == plain(kept[index]) for index in sample):
        return kept
    return [value(index) for index in range(len(dataset))]


def class_names(dataset: Any, key: Key) -> list[str]:
    """Those of a Hugging Face `ClassLabel`, or of a list of them."""
    features = getattr(dataset, "features", None)
    feature = features.get(key) if isinstance(features, Mapping) else None
    return list(getattr(getattr(feature, "feature", feature), "names", ()))


class DatasetInputs(LazyRows):
    """Loads an item when it is asked for."""

    def __init__(self, dataset: Any, keys: Sequence[Key]) -> None:
        self._dataset = dataset
        first = fields_of(dataset[0])
        self.parts = tuple(Part.of(key, _stack([field_of(first, key)])) for key in keys)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, ids: np.ndarray) -> Tensor:
        items = [fields_of(self._dataset[index]) for index in ids.tolist()]
        batches = [_stack([field_of(item, part.key) for item in items]) for part in self.parts]
        rows = pack(batches, self.parts) if len(batches) > 1 else batches[0]
        refuse_infinite(rows, ids)
        return rows if rows.ndim > 1 else rows[:, None]


def read_inputs(data: Any, form: InputForm) -> Any:
    """New inputs, as arrays or as a Dataset, for a model that was trained on inputs of this form."""
    if _is_dataset(data):
        return DatasetInputs(data, [part.key for part in form.parts] or [0])
    return form.read(data)


def _stack(values: Sequence[Any]) -> Tensor:
    try:
        tensors = [_tensor(value) for value in values]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the dataset's inputs must be numbers or images ({error})") from error
    shapes = {tuple(tensor.shape) for tensor in tensors}
    if len(shapes) > 1:
        raise InputError(f"the dataset's inputs differ in shape ({sorted(shapes)[:2]}); resize or pad them")
    return torch.stack(tensors)


def _tensor(value: Any) -> Tensor:
    if isinstance(value, Image.Image):
        from torchvision.transforms.functional import pil_to_tensor  # It takes a second.

        return pil_to_tensor(value)
    return as_tensor(value if isinstance(value, Tensor) else in_native_order(np.array(value)))


def _holds_boxes(fields: Mapping[Key, Any]) -> bool:
    """As torchvision's references, its COCO and VOC classes, and Hugging Face give them."""
    nested = [value[0] if isinstance(value, list) and value else value for value in fields.values()]
    return any(_BOX_NAMES & each.keys() for each in [fields, *nested] if isinstance(each, Mapping))


def _may_be_labels(dataset: Any, key: int, fields: Mapping[Key, Any]) -> bool:
    """Not a further input or a mask, and not an id, which differs for every item."""
    value = np.asarray(plain(fields[key]))
    if value.size > 1:
        is_mask = value.shape == np.shape(next(iter(fields.values())))
        return value.ndim == 1 and not is_mask and bool(np.isin(value, (0, 1)).all())
    return value.dtype.kind == "f" or len(np.unique(np.asarray(plain(read_field(dataset, key)), str))) < len(dataset)
