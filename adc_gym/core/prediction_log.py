"""What the model said about each labelled item before it learnt from it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from adc_gym.data.boxes.box import PADDING


class Predictions(NamedTuple):
    """Items that one model scored. Every array has a row per item.

    Attributes:
        model_labels: How many labels that model had learnt from, which also says when the items came.
        items: How the log's owner knows each item: its position in a collection, or its number in a campaign.
        outputs: What the model said.
        random: Whether the item was drawn at random from its source, and not chosen by a picker.
    """

    model_labels: int
    items: np.ndarray
    sources: np.ndarray
    outputs: Tensor
    labels: Tensor
    random: np.ndarray

    @classmethod
    def joined(cls, batches: Sequence["Predictions"]) -> "Predictions":
        """On the CPU, with the `model_labels` of the last."""
        return cls(
            batches[-1].model_labels,
            np.concatenate([batch.items for batch in batches]),
            np.concatenate([batch.sources for batch in batches]),
            torch.cat([batch.outputs.cpu() for batch in batches]),
            _joined_labels([batch.labels.cpu() for batch in batches]),
            np.concatenate([batch.random for batch in batches]),
        )

    def rows(self, index: np.ndarray) -> "Predictions":
        return Predictions(
            self.model_labels,
            self.items[index],
            self.sources[index],
            self.outputs[index],
            self.labels[index],
            self.random[index],
        )


def _joined_labels(parts: Sequence[Tensor]) -> Tensor:
    """Boxes are the only labels whose shape differs between batches, since each is padded to its own most."""
    if len({part.shape[1:] for part in parts}) == 1:
        return torch.cat(list(parts))
    return pad_sequence([item for part in parts for item in part], batch_first=True, padding_value=PADDING)


class PredictionLog:
    """Batches of predictions, oldest first."""

    def __init__(self) -> None:
        self.batches: list[Predictions] = []

    def append(self, predictions: Predictions) -> None:
        self.batches.append(predictions)

    def state_dict(self) -> dict[str, Any]:
        return {"batches": [batch._asdict() for batch in self.batches]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.batches = [Predictions(**batch) for batch in state["batches"]]
