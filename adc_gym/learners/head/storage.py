"""Nested records as a flat dict of tensors plus JSON, and back. Nothing is pickled."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def flatten(value: Any, tensors: dict[str, Tensor], path: str) -> Any:
    """Describes a tree of dataclasses and named tuples as JSON, and puts copies of its tensors into `tensors`."""
    if isinstance(value, Tensor):
        tensors[path] = value.clone(memory_format=torch.contiguous_format)
        return {"tensor": path}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
    described = {name: flatten(field, tensors, f"{path}.{name}") for name, field in fields.items()}
    return {"record": type(value).__name__, "fields": described}


def unflatten(description: Any, tensors: dict[str, Tensor], records: Iterable[type]) -> Any:
    """Rebuilds what `flatten` described, from the given classes only."""
    if not isinstance(description, dict):
        return description
    if "tensor" in description:
        return tensors[description["tensor"]]
    known = {record.__name__: record for record in records}
    if description["record"] not in known:
        raise ValueError(f"the saved model holds an unknown part, {description['record']!r}; train it again")
    fields = {name: unflatten(field, tensors, known.values()) for name, field in description["fields"].items()}
    return known[description["record"]](**fields)
