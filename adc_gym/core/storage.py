"""Plain state as a safetensors file. Nothing is pickled, and no class is named."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from adc_gym.core.state import SCALARS, Unstorable

_HEADER_SIZE = struct.Struct("<Q")  # A safetensors file starts with the length of its JSON header.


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
        if not isinstance(value, SCALARS):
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
