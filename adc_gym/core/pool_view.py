"""The items on sale, without their labels."""

import numpy as np
from torch import Tensor

from adc_gym.data.split import Split, as_tensor


class PoolView:
    """The inputs and sources of a pool's items. No method leads to a label.

    Attributes:
        ids: Each item's id in the data set.
        sources: Each item's source. None where classes are the sources, since that would be its label.
    """

    def __init__(self, pool: Split, *, sources_are_labels: bool) -> None:
        self._inputs = pool.inputs
        self.ids = pool.ids
        self.sources = None if sources_are_labels else pool.sources

    def __len__(self) -> int:
        return len(self.ids)

    def take_inputs(self, items: np.ndarray) -> Tensor:
        return as_tensor(self._inputs[self.ids[items]])
