"""Calling a user's network that takes more than one input."""

import inspect
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from adc_gym.data.arrays import Part, unpack


class SeveralInputs(nn.Module):
    """Splits flat rows into their parts: keywords if they came as a dict, and otherwise arguments in their order.

    A `forward` that cannot take them so gets the dict or the tuple as its one argument.
    """

    def __init__(self, network: nn.Module, parts: Sequence[Part]) -> None:
        super().__init__()
        self.network = network
        self._parts = parts
        self._names = [part.key for part in parts if isinstance(part.key, str)]
        self._takes_them_apart = True
        try:
            inspect.signature(network.forward).bind(*([] if self._names else parts), **dict.fromkeys(self._names))
        except TypeError:
            self._takes_them_apart = False

    def forward(self, rows: Tensor) -> Any:
        inputs = unpack(rows, self._parts)
        if self._names:
            named = dict(zip(self._names, inputs, strict=True))
            return self.network(**named) if self._takes_them_apart else self.network(named)
        return self.network(*inputs) if self._takes_them_apart else self.network(tuple(inputs))
