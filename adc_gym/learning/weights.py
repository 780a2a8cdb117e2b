"""A model's weights: the last ones, their running average, and the optimisers that move them."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn

from adc_gym.errors import InputError
from adc_gym.learning.optimisers import CosineAdam, Optimiser, make_optimiser, update_average
from adc_gym.learning.rules import UpdateRule

_THAWED_RATE = 1e-4  # Pretrained weights need gentler steps than new ones, whatever the rule.


class Weights:
    """A model with a method `thaw` may release more of its weights part of the way through.

    Attributes:
        last: The model after the latest update.
        average: The model with averaged weights.
    """

    def __init__(self, model: nn.Module, rule: UpdateRule, num_updates: int) -> None:
        self.last, self._rule, self._num_updates, self.updates_done = model, rule, num_updates, 0
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        if not self._parameters:
            raise InputError("the model has no trainable parameter")
        if rule.thaw_at < 1 and not hasattr(model, "thaw"):
            raise InputError("thaw_at is for detectors; this model has no backbone to thaw")
        frozen = {id(p): p for p in model.parameters() if not p.requires_grad}
        self._track(copy.deepcopy(model, frozen).eval())  # The memo shares what does not change.
        optimiser = make_optimiser([p.detach() for p in self._parameters], rule, num_updates)
        self._groups: list[tuple[Optimiser, list[nn.Parameter], int]] = [(optimiser, self._parameters, 0)]
        self._thaw_if_due()

    def step(self, loss: Tensor) -> None:
        loss.backward()
        self.updates_done += 1
        for optimiser, parameters, start in self._groups:
            # `backward` lays each gradient out like its weight, which fused optimisers rely on.
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
            optimiser.step(gradients, self.updates_done - start)
            for parameter in parameters:
                parameter.grad = None
        update_average(self._average_state, self._state, self._rule, self.updates_done)
        self._thaw_if_due()

    def has_diverged(self) -> bool:
        return not all(p.isfinite().all() for p in self._parameters)

    def _thaw_if_due(self) -> None:
        if not self.updates_done == round(self._rule.thaw_at * self._num_updates) < self._num_updates:
            return
        frozen = [p for p in self.last.parameters() if not p.requires_grad]
        self.last.thaw()  # type: ignore[operator]
        if thawed := [p for p in frozen if p.requires_grad]:
            self._track(copy.deepcopy(self.average))  # It needs its own copy of what it shared.
            gentle = replace(self._rule, learning_rate=_THAWED_RATE, weight_decay=0)
            optimiser = CosineAdam([p.detach() for p in thawed], gentle, self._num_updates - self.updates_done)
            self._groups.append((optimiser, thawed, self.updates_done))

    def _track(self, average: nn.Module) -> None:
        self.average = average
        self._state, self._average_state = _changing(self.last), _changing(average)


def _changing(model: nn.Module) -> list[Tensor]:
    """The tensors that training changes: weights, and statistics such as batch norm's. A mask of -inf is neither."""
    weights = [p.detach() for p in model.parameters() if p.requires_grad]
    return weights + [buffer for buffer in model.buffers() if buffer.is_floating_point() and buffer.isfinite().all()]
