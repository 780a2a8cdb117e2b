"""Reading a model over many items: as a picker's candidates, or for each source's score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.state import Stateful
from adc_gym.data.boxes.box import CLASS
from adc_gym.data.split import Split
from adc_gym.errors import InputError
from adc_gym.learners.base import Learner, Predictor
from adc_gym.tasks.objectives import Objective, WithLogits

TakeInputs = Callable[[np.ndarray], Tensor]


def chunks(predictor: Predictor, take_inputs: TakeInputs, items: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
    """The items a few at a time, with their inputs on the device, so that memory stays bounded."""
    size = predictor.chunk_size(take_inputs(items[:1]).shape[1:])
    for start in range(0, len(items), size):
        chunk = items[start : start + size]
        yield chunk, take_inputs(chunk).to(predictor.device)


def source_scores(predictor: Predictor, split: Split, num_sources: int, *, exact: bool = False) -> np.ndarray:
    """Each source's score on a split. `exact` rules out reduced precision.

    NaN means unmeasured: the source has no items, or its score is undefined on them.
    """
    parts = [
        predictor.outputs(inputs, split.take_labels(chunk).to(predictor.device), exact=exact)
        for chunk, inputs in chunks(predictor, split.take_inputs, np.arange(len(split)))
    ]
    return split_scores(predictor.objective, torch.cat(parts).cpu(), split, num_sources)


def split_scores(objective: Objective, all_outputs: Tensor, split: Split, num_sources: int) -> np.ndarray:
    """The same from the outputs for a split's items."""
    order = split.sources.argsort(kind="stable")
    sources, sizes = np.unique(split.sources, return_counts=True)
    outputs = all_outputs[order].split(sizes.tolist())
    labels = split.take_labels(order).cpu().split(sizes.tolist())
    scores = np.full(num_sources, np.nan)
    for source, own_outputs, own_labels in zip(sources, outputs, labels, strict=True):
        scores[source] = objective.score(own_outputs, own_labels)
    return scores


@dataclass(frozen=True)
class ModelCandidates:
    """Items as a model sees them. It is given a way to their inputs, and none to their labels."""

    _predictor: Predictor
    _take_inputs: TakeInputs
    _items: np.ndarray
    _labelled_inputs: Callable[[], Tensor]
    _recent_features: Callable[[], Tensor] | None = None

    def __len__(self) -> int:
        return len(self._items)

    def outputs(self) -> Tensor:
        return self._from_outputs(lambda outputs: outputs)

    def probabilities(self) -> Tensor:
        return self._from_outputs(self._predictor.objective.probabilities)

    @property
    def has_classes(self) -> bool:
        return isinstance(self._predictor.objective, WithLogits)

    def confidences(self) -> Tensor:
        return self._from_outputs(self._predictor.objective.confidences)

    def uncertainties(self) -> Tensor:
        return torch.cat([uncertainties for _, uncertainties in self._with_uncertainties], 1)

    @property
    def has_boxes(self) -> bool:
        return self._predictor.objective.kind == "detection"

    def detections(self) -> tuple[Tensor, Tensor]:
        outputs = self.outputs()
        return self._predictor.objective.confidences(outputs), outputs[..., CLASS].long()

    def features(self) -> Tensor:
        return torch.cat([features for _, features in self._with_features])

    def labelled_features(self) -> Tensor:
        inputs = self._labelled_inputs()
        if not len(inputs):
            return self.features()[:0]
        return replace(self, _take_inputs=inputs.__getitem__, _items=np.arange(len(inputs))).features()

    def recent_features(self) -> Tensor:
        return self._recent_features() if self._recent_features else self.labelled_features()

    def samples(self) -> Tensor:
        self._predictor.objective.probabilities(torch.zeros(1, 2))  # Raises unless there are classes.
        if self._predictor.objective.kind == "multi-label":
            raise InputError("this picker is for one class per item; for multi-label data use diverse or margin")
        samples = torch.cat([self._predictor.samples(inputs) for inputs in self._inputs()], 1)
        if samples[0].equal(samples[1]) and samples[0].equal(samples[-1]):
            raise InputError("this picker samples dropout masks, but the model's dropout changes nothing")
        return samples.softmax(2)

    def _from_outputs(self, read: Callable[[Tensor], Tensor]) -> Tensor:
        """Features can be large, so they are computed only for a picker that asks for them."""
        already_read = vars(self).get("_with_uncertainties") or vars(self).get("_with_features", [])
        known = [outputs for outputs, _ in already_read if outputs is not None]
        return torch.cat([read(outputs) for outputs in known or map(self._predictor.predict, self._inputs())])

    @cached_property
    def _with_features(self) -> list[tuple[Tensor | None, Tensor]]:
        return [self._predictor.predict_with_features(inputs) for inputs in self._inputs()]

    @cached_property
    def _with_uncertainties(self) -> list[tuple[Tensor, Tensor]]:
        return [self._predictor.predict_with_uncertainties(inputs) for inputs in self._inputs()]

    def _inputs(self) -> Iterator[Tensor]:
        return (inputs for _, inputs in chunks(self._predictor, self._take_inputs, self._items))


class Embedder(Stateful):
    """A function from any number of inputs to a model's features."""

    STATE = ("_predictor",)

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __call__(self, inputs: Tensor) -> Tensor:
        size = self._predictor.chunk_size(inputs.shape[1:])
        return torch.cat([self._predictor.features(chunk) for chunk in inputs.split(size)])


def candidates_of(learner: Learner, take_inputs: TakeInputs, items: np.ndarray) -> ModelCandidates:
    return ModelCandidates(learner, take_inputs, items, lambda: learner.collection.inputs, learner.recent_features)
