"""Reading a model's view of unlabelled inputs: probabilities, dropout samples and features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.errors import InputError
from adc_gym.learning.runner import Runner
from adc_gym.tasks.objectives import Objective, as_logits

NUM_SAMPLES = 20


def outputs_and_features(model: Any, runner: Runner, inputs: Tensor) -> tuple[Tensor | None, Tensor]:
    """The features are the model's `embed_items`, else the input of the last `nn.Linear` to run, else the outputs."""
    if hasattr(model, "embed_items"):
        with runner.scoring(model):
            return None, model.embed_items(runner.convert(inputs)).float()
    seen: list[Tensor] = []
    linear = [module for module in model.modules() if isinstance(module, nn.Linear)]
    hooks = [module.register_forward_pre_hook(lambda _, given: seen.append(given[0])) for module in linear]
    try:
        with runner.scoring(model):
            outputs = model(runner.convert(inputs)).float()
    finally:
        for hook in hooks:
            hook.remove()
    return outputs, (seen[-1] if seen else outputs).reshape(len(inputs), -1).float()


@dataclass(frozen=True)
class ModelCandidates:
    """Items as a model sees them. It is given a way to their inputs, and none to their labels."""

    _model: nn.Module
    _objective: Objective
    _runner: Runner
    _take: Callable[[np.ndarray], Tensor]
    _index: np.ndarray
    _labelled_inputs: Callable[[], Tensor]

    def __len__(self) -> int:
        return len(self._index)

    def outputs(self) -> Tensor:
        return self._from_outputs(lambda outputs: outputs)

    def probabilities(self) -> Tensor:
        return self._from_outputs(self._objective.probabilities)

    def confidences(self) -> Tensor:
        return self._from_outputs(self._objective.confidences)

    def features(self) -> Tensor:
        return self._read[1]

    def labelled_features(self) -> Tensor:
        inputs = self._labelled_inputs()
        return replace(self, _take=inputs.__getitem__, _index=np.arange(len(inputs))).features()

    def samples(self) -> Tensor:
        """Dropout is on and everything else, batch norm included, stays in evaluation mode."""
        self._objective.probabilities(torch.zeros(1, 2))  # Raises unless there are classes.
        model, runner = self._model, self._runner
        dropouts = _dropouts(model)
        if not dropouts:
            raise InputError("this picker samples dropout masks, but the model has no dropout layer; add one")
        # The layers before the first dropout give the same for every mask, so they run once.
        layers = list(model) if type(model) is nn.Sequential else [model]
        first = next(index for index, layer in enumerate(layers) if _dropouts(layer))
        fixed, random = nn.Sequential(*layers[:first]), nn.Sequential(*layers[first:])
        parts = []
        with runner.scoring(model):
            try:
                for module in dropouts:
                    module.training = True
                for chunk in self._chunks():
                    hidden = fixed(runner.convert(chunk))
                    parts.append(torch.stack([as_logits(random(hidden.clone()).float()) for _ in range(NUM_SAMPLES)]))
            finally:
                for module in dropouts:
                    module.training = False
        samples = torch.cat(parts, 1)
        if samples[0].equal(samples[1]) and samples[0].equal(samples[-1]):
            raise InputError("this picker samples dropout masks, but the model's dropout changes nothing")
        return samples.softmax(2)

    def _from_outputs(self, read: Callable[[Tensor], Tensor]) -> Tensor:
        if "_read" in self.__dict__ and self._read[0]:
            return read(torch.cat(self._read[0]))
        with self._runner.scoring(self._model):  # Without features, which can be large.
            return torch.cat(
                [read(self._objective.predict(self._model, self._runner.convert(x))) for x in self._chunks()]
            )

    @cached_property
    def _read(self) -> tuple[list[Tensor], Tensor]:
        parts = [outputs_and_features(self._model, self._runner, chunk) for chunk in self._chunks()]
        return [outputs for outputs, _ in parts if outputs is not None], torch.cat([features for _, features in parts])

    def _chunks(self) -> Iterator[Tensor]:
        size = self._runner.chunk_size(self._take(self._index[:1]).shape[1:])
        return (self._take(self._index[start : start + size]) for start in range(0, len(self), size))


def _dropouts(model: nn.Module) -> list[nn.Module]:
    """The modules that drop units in training mode. A transformer layer in evaluation mode skips its own."""
    modules = list(model.modules())
    plain = [each for each in modules if isinstance(each, nn.modules.dropout._DropoutNd) and each.p > 0]
    inbuilt = [each for each in modules if isinstance(each, nn.MultiheadAttention | nn.RNNBase) and each.dropout > 0]
    fused = [each for each in modules if isinstance(each, nn.TransformerEncoderLayer) and each.dropout.p > 0]
    return [*plain, *inbuilt, *fused]
