"""The state of an object as plain data, and that as safetensors. Nothing is pickled, and no class is named.

State is restored into an object that was built in the same way as the one that was saved.
"""

import inspect
import json
import struct
from collections import deque
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

_SCALARS = (type(None), bool, int, float, str)
_HEADER_SIZE = struct.Struct("<Q")  # A safetensors file starts with the length of its JSON header.
_KIND = "@kind"


class Unstorable(TypeError):
    """An attribute is neither plain data nor something that the new object has too."""


class Stateful:
    """An object whose attributes named in `STATE` are all that changes after it is built."""

    STATE: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name: capture(getattr(self, name)) for name in self.STATE}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        restore_attributes(self, {name: state[name] for name in self.STATE})


def capture(thing: Any) -> Any:
    """Numbers, text, arrays and tensors in lists, tuples and dicts. It shares their memory with `thing`."""
    if isinstance(thing, (*_SCALARS, np.generic, np.ndarray, Tensor)):
        return thing
    if inspect.isroutine(thing) or inspect.isclass(thing) or inspect.ismodule(thing):
        return {_KIND: "code"}
    if isinstance(thing, np.random.Generator):
        return {_KIND: "numpy generator", "state": thing.bit_generator.state}
    if isinstance(thing, torch.Generator):
        return {_KIND: "torch generator", "state": thing.get_state()}
    if hasattr(thing, "load_state_dict"):
        return {_KIND: "state dict", "state": thing.state_dict()}
    if isinstance(thing, dict):
        return {_KIND: "dict", "type": type(thing).__name__, "state": {key: capture(thing[key]) for key in thing}}
    if isinstance(thing, list | tuple | set | deque):
        return {_KIND: "items", "type": type(thing).__name__, "state": [capture(each) for each in thing]}
    return {_KIND: "object", "type": type(thing).__name__, "state": capture_attributes(thing)}


def capture_attributes(thing: object) -> dict[str, Any]:
    if getattr(thing, "__slots__", ()) or not hasattr(thing, "__dict__"):
        raise Unstorable(f"a {type(thing).__name__} cannot be stored")
    attributes = vars(thing)
    try:
        return {name: capture(value) for name, value in attributes.items()}
    except RecursionError:
        raise Unstorable(f"a {type(thing).__name__} refers to itself") from None


def save_object(thing: Any) -> dict[str, Any]:
    """Its own `state_dict`, or else its attributes. A module's `state_dict` would leave its plain attributes out."""
    return thing.state_dict() if keeps_its_own_state(thing) else capture_attributes(thing)


def load_object(thing: Any, state: Mapping[str, Any]) -> None:
    if keeps_its_own_state(thing):
        thing.load_state_dict(state)
    else:
        restore_attributes(thing, state)


def keeps_its_own_state(thing: object) -> bool:
    return hasattr(thing, "load_state_dict") and not isinstance(thing, torch.nn.Module)


def restore_attributes(thing: object, saved: Mapping[str, Any]) -> None:
    attributes = vars(thing)
    for name, value in saved.items():
        attributes[name] = restore(attributes.get(name), value)


def restore(current: Any, saved: Any) -> Any:
    """What `capture` saw. Tensors, generators and objects are changed in place, so whoever shares them still does."""
    if isinstance(saved, Tensor):
        return _restore_tensor(current, saved)
    if not isinstance(saved, dict):
        return saved
    kind = saved[_KIND]
    state: Any = saved.get("state")
    if kind == "dict":
        return _restore_dict(current, saved["type"], state)
    if kind == "items":
        return _restore_items(current, saved["type"], state)
    if current is None or saved.get("type") not in (None, type(current).__name__):
        raise Unstorable(f"a {saved.get('type', kind)} that was made along the way cannot be made again")
    if kind == "numpy generator":
        current.bit_generator.state = state
    elif kind == "torch generator":
        current.set_state(state)
    elif kind == "state dict":
        try:
            current.load_state_dict(state)
        except RuntimeError as error:  # A module of another shape.
            raise Unstorable(f"its {type(current).__name__} has changed") from error
    elif kind == "object":
        restore_attributes(current, state)
    return current


def _restore_tensor(current: Any, saved: Tensor) -> Tensor:
    if not isinstance(current, Tensor):
        return saved
    if (current.shape, current.dtype) != (saved.shape, saved.dtype):
        return saved.to(current.device)
    with torch.no_grad():
        return current.copy_(saved)


def _restore_dict(current: Any, type_name: str, state: Any) -> dict:
    if type_name != type(current).__name__:
        if type_name != "dict":
            raise Unstorable(f"a {type_name} that was made along the way cannot be made again")
        current = {}
    values = {key: restore(current.get(key), value) for key, value in state.items()}
    current.clear()
    current.update(values)
    return current


def _restore_items(current: Any, type_name: str, state: Any) -> Any:
    same_type = type_name == type(current).__name__
    old = dict(enumerate(current)) if same_type else {}
    items = [restore(old.get(place), value) for place, value in enumerate(state)]
    plain_types = {"list": list, "tuple": tuple, "set": set}
    if type_name in plain_types:
        return plain_types[type_name](items)
    if same_type and isinstance(current, deque):
        return deque(items, current.maxlen)
    if same_type and hasattr(current, "_make"):  # A named tuple.
        return current._make(items)
    raise Unstorable(f"a {type_name} that was made along the way cannot be made again")


def to_bytes(state: Mapping[str, Any]) -> bytes:
    """A safetensors file. Tensors at the top keep their names, and the rest is described in its metadata."""
    tensors: dict[str, Tensor] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            # safetensors refuses tensors that share memory or are not contiguous.
            tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return ["tensor", name]
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.kind not in "biuf":
                raise Unstorable(f"an array of {value.dtype} cannot be stored")
            tensors[name] = torch.from_numpy(np.array(value, order="C"))
            return ["array" if isinstance(value, np.ndarray) else "scalar", name]
        if isinstance(value, Mapping):
            return ["dict", [[nested(key), nested(each)] for key, each in value.items()]]
        if isinstance(value, list | tuple):
            return ["tuple" if isinstance(value, tuple) else "list", [nested(each) for each in value]]
        if not isinstance(value, _SCALARS):
            raise Unstorable(f"a {type(value).__name__} cannot be stored")
        return value

    def nested(value: Any) -> Any:
        return encode(value, f"@{len(tensors)}")

    tree = {name: encode(value, name) for name, value in state.items()}
    only_tensors = all(isinstance(value, Tensor) for value in state.values())
    return safetensors.torch.save(tensors, None if only_tensors else {"state": json.dumps(tree)})


def from_bytes(content: bytes) -> dict[str, Any]:
    tensors = safetensors.torch.load(content)
    (size,) = _HEADER_SIZE.unpack_from(content)
    header = json.loads(content[_HEADER_SIZE.size : _HEADER_SIZE.size + size])
    if "state" not in header.get("__metadata__", {}):
        return tensors

    def decode(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, value = node
        if kind == "tensor":
            return tensors[value]
        if kind == "array":
            return tensors[value].numpy()
        if kind == "scalar":
            return tensors[value].numpy()[()]
        if kind == "dict":
            return {decode(key): decode(each) for key, each in value}
        items = [decode(each) for each in value]
        return tuple(items) if kind == "tuple" else items

    return {name: decode(node) for name, node in json.loads(header["__metadata__"]["state"]).items()}
