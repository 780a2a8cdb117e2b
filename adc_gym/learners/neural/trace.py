"""Watching the operations of a function, to tell whether replaying them would do the same as calling it."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_NEEDS_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = ("aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_")
_KEEPS_STATE_ELSEWHERE = ("aten::_cudnn_rnn",)  # All of a device's recurrent layers share one dropout state.


class Trace(TorchDispatchMode):
    """Notes all that a CUDA graph would freeze: operations, shapes, Python numbers and addresses.

    Attributes:
        operations: Each one's name and arguments. A tensor stands as its layout, and its address if it is older
            than the trace.
        obstacle: Why a graph could not hold one of the operations, or else nothing.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.operations: list[tuple[str, str]] = []
        self.obstacle = ""
        self._device = device
        self._made_here: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = tree_leaves([args, kwargs])
        self.operations.append((str(operation), repr([self._described(each) for each in arguments])))
        inputs = _tensors(arguments)
        result = operation(*args, **kwargs or {})
        outputs = _tensors(tree_leaves(result))
        self._made_here |= set(map(_storage_address, outputs)) - set(map(_storage_address, inputs))
        self.obstacle = self.obstacle or self._obstacle_in(operation, inputs, outputs)
        return result

    def obstacle_to_replay(self, earlier: "Trace") -> str:
        """Empty if a graph could stand for both this call and the earlier one."""
        if self.obstacle:
            return self.obstacle
        return "" if self.operations == earlier.operations else "changes from one update to the next"

    def _described(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        if argument.layout != torch.strided:
            return argument.layout
        is_temporary = _storage_address(argument) in self._made_here
        return argument.shape, argument.stride(), argument.dtype, None if is_temporary else argument.data_ptr()

    def _obstacle_in(self, operation: Any, inputs: list[Tensor], outputs: list[Tensor]) -> str:
        name = operation._schema.name
        if name in _INDEXING:  # Only a mask has to be counted first.
            reads_back = any(index.dtype == torch.bool for index in inputs[1:])
        else:
            reads_back = not _NEEDS_THE_HOST.isdisjoint(operation.tags)
        if reads_back:
            return f"reads a value back from the GPU, in {name}"
        if any(each.device.type != self._device.type and each.numel() for each in inputs + outputs):
            return f"uses a tensor on the CPU, in {name}"
        if name == "aten::lift_fresh":
            return "makes a tensor from Python numbers"
        return f"calls {name}" if name in _KEEPS_STATE_ELSEWHERE else ""


def _tensors(values: list[Any]) -> list[Tensor]:
    return [each for each in values if isinstance(each, Tensor) and each.layout == torch.strided]


def _storage_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
