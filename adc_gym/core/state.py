"""The state of an object as plain data. It is restored into an object that was built in the same way."""

import copy
import inspect
import random
from collections import deque
from collections.abc import Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

SCALARS = (type(None), bool, int, float, str)
_CONSTANTS = (torch.dtype, torch.device, np.dtype, PurePath, range)
_KIND = "@kind"


class Unstorable(TypeError):
    """An attribute is neither plain data nor something that the new object has too."""


class Stateful:
    """An object whose attributes named in `STATE` are all that changes after it is built."""

    STATE: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name: capture(getattr(self, name)) for name in self.STATE}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        Restorer().restore_attributes(self, {name: state[name] for name in self.STATE})


def save_object(thing: Any) -> dict[str, Any]:
    """Its own `state_dict`, or else its attributes."""
    return thing.state_dict() if keeps_its_own_state(thing) else _capture_attributes(thing)


def load_object(thing: Any, state: Mapping[str, Any]) -> None:
    if keeps_its_own_state(thing):
        thing.load_state_dict(state)
    else:
        Restorer().restore_attributes(thing, state)


def keeps_its_own_state(thing: object) -> bool:
    """A module's `state_dict` leaves its other attributes out."""
    return hasattr(thing, "load_state_dict") and not isinstance(thing, nn.Module)


def capture(thing: Any) -> Any:
    """Numbers, text, arrays and tensors in lists, tuples and dicts. It shares their memory with `thing`."""
    if isinstance(thing, Enum):
        return _node("enum", thing, thing.name)
    if isinstance(thing, (*SCALARS, np.generic, np.ndarray, Tensor)):
        return thing
    if _is_constant(thing):
        return _node("constant", thing, _constant_name(thing))
    if isinstance(thing, np.random.Generator):
        return _node("numpy generator", thing, thing.bit_generator.state)
    if isinstance(thing, torch.Generator):
        return _node("torch generator", thing, thing.get_state())
    if isinstance(thing, random.Random):
        return _node("python generator", thing, thing.getstate())
    if isinstance(thing, nn.Module):
        return _node("module", thing, [thing.state_dict(), [_unlisted(layer) for layer in thing.modules()]])
    if hasattr(thing, "load_state_dict"):
        return _node("state dict", thing, thing.state_dict())
    if isinstance(thing, dict):
        return _node("dict", thing, {key: capture(value) for key, value in thing.items()})
    if isinstance(thing, list | tuple | set | deque):
        return _node("items", thing, [capture(each) for each in thing])
    return _node("object", thing, _capture_attributes(thing))


def _node(kind: str, thing: object, state: Any) -> dict[str, Any]:
    return {_KIND: kind, "type": type(thing).__name__, "state": state}


def _is_constant(thing: object) -> bool:
    return (
        isinstance(thing, _CONSTANTS) or inspect.isroutine(thing) or inspect.isclass(thing) or inspect.ismodule(thing)
    )


def _constant_name(thing: object) -> str:
    return getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None) or repr(thing)


def _unlisted(layer: nn.Module) -> dict[str, Any]:
    """What a layer's `state_dict` lacks and training may change: numbers such as counters, and buffers not kept."""
    numbers = {name: value for name, value in vars(layer).items() if type(value) in (int, float)}
    return numbers | {name: getattr(layer, name) for name in sorted(layer._non_persistent_buffers_set)}


def _capture_attributes(thing: object) -> dict[str, Any]:
    if getattr(thing, "__slots__", ()) or not hasattr(thing, "__dict__"):
        raise Unstorable(f"a {type(thing).__name__} cannot be stored")
    try:
        return {name: capture(value) for name, value in vars(thing).items()}
    except RecursionError:
        raise Unstorable(f"a {type(thing).__name__} refers to itself") from None


class Restorer:
    """Brings back what `capture` saw. Tensors, generators and objects change in place, so they stay shared.

    Args:
        device: Where to put tensors that the new object does not have yet; by default the CPU.
    """

    def __init__(self, device: torch.device | None = None) -> None:
        self._device = device
        self._filled: dict[int, object] = {}

    def restore_attributes(self, thing: object, saved: Mapping[str, Any]) -> None:
        attributes = vars(thing)
        for name, value in saved.items():
            attributes[name] = self.restore(attributes.get(name), value)

    def restore(self, current: Any, saved: Any) -> Any:
        if isinstance(saved, Tensor):
            return self._tensor(current, saved)
        if not isinstance(saved, dict):
            return saved
        kind = saved[_KIND]
        state = saved["state"]
        if saved["type"] != type(current).__name__:
            current = _empty(saved["type"])
        if kind == "dict":
            return self._dict(self._unshared(current), state)
        if kind == "items":
            return self._items(current, state)
        if kind == "enum":
            return type(current)[state]
        if kind == "constant" and state != _constant_name(current):
            raise Unstorable(f"{state} cannot be stored")
        if kind == "numpy generator":
            current.bit_generator.state = state
        elif kind == "torch generator":
            current.set_state(state)
        elif kind == "python generator":
            current.setstate(state)
        elif kind == "module":
            self._module(current, *state)
        elif kind == "state dict":
            current.load_state_dict(state)
        elif kind == "object":
            self.restore_attributes(current, state)
        return current

    def _unshared(self, current: Any) -> Any:
        """Two attributes that start as one container may since have parted."""
        if id(current) in self._filled:
            return copy.deepcopy(current)
        self._filled[id(current)] = current
        return current

    def _tensor(self, current: Any, saved: Tensor) -> Tensor:
        if not isinstance(current, Tensor):
            return saved.to(self._device)
        if (current.shape, current.dtype) != (saved.shape, saved.dtype):
            return saved.to(current.device)
        with torch.no_grad():
            return self._unshared(current).copy_(saved)

    def _dict(self, current: dict, state: Mapping[Any, Any]) -> dict:
        values = {key: self.restore(current.get(key), value) for key, value in state.items()}
        current.clear()
        current.update(values)
        return current

    def _items(self, current: Any, state: list[Any]) -> Any:
        old = dict(enumerate(current))
        items = [self.restore(old.get(place), value) for place, value in enumerate(state)]
        if isinstance(current, deque):
            return deque(items, current.maxlen)
        return current._make(items) if hasattr(current, "_make") else type(current)(items)

    def _module(self, module: nn.Module, weights: Mapping[str, Tensor], unlisted: list[dict[str, Any]]) -> None:
        try:
            module.load_state_dict(weights)
        except RuntimeError as error:
            raise Unstorable(f"its {type(module).__name__} has changed") from error
        for layer, values in zip(module.modules(), unlisted, strict=True):
            for name, value in values.items():
                setattr(layer, name, self.restore(getattr(layer, name, None), value))


def _empty(type_name: str) -> Any:
    plain = {"dict": dict, "list": list, "tuple": tuple, "set": set}
    if type_name not in plain:
        raise Unstorable(f"a {type_name} that was made along the way cannot be made again")
    return plain[type_name]()
