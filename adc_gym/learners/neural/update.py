"""One gradient update of a network, in the form that a GPU can replay."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.core.state import Stateful
from adc_gym.errors import InputError
from adc_gym.learners.neural.replay import Replay
from adc_gym.learners.neural.runner import Runner
from adc_gym.learners.optimisers import Adam, average_shares, learning_rates, make_optimiser, update_average
from adc_gym.learners.rules import UpdateRule
from adc_gym.tasks.objectives import Objective

_THAWED_RATE = 1e-4  # Pretrained weights need gentler steps than new ones, whatever the rule.


class Update(Stateful):
    """A network, its running average and their optimisers.

    `run` is the whole update. It reads its batch from buffers that keep their place, looks its rates up in a table on
    the device, and reads nothing back. A model with a method `thaw` may release more weights part of the way through.
    With `capture`, a GPU replays `run` as a CUDA graph.

    Attributes:
        last: The network after the latest update.
        average: The network with averaged weights.
        pace: The share of the rule's learning rate that is used.
        losses: The weighted loss of each item of the latest batch.
    """

    STATE = ("updates_done", "last", "average", "pace", "smoothing", "_optimisers", "_number")

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        rule: UpdateRule,
        runner: Runner,
        num_updates: int,
        *,
        capture: bool = False,
    ) -> None:
        parameters = [each for each in model.parameters() if each.requires_grad]
        if not parameters:
            raise InputError("the model has no trainable parameter")
        if rule.thaw_at < 1 and not hasattr(model, "thaw"):
            raise InputError("thaw_at is for detectors; this model has no backbone to thaw")
        self.last: Any = model
        self.updates_done = 0
        self.pace = torch.ones((), dtype=torch.float32, device=runner.device)
        self.losses = torch.zeros(rule.batch_size, dtype=torch.float32, device=runner.device)
        self._objective = objective
        self.smoothing = rule.smoothing
        self._runner = runner
        self._captures = capture and runner.device.type == "cuda"
        self._groups = [parameters]
        self._optimisers = [make_optimiser(parameters, rule, num_updates)]
        frozen = {id(each): each for each in model.parameters() if not each.requires_grad}
        self._track(copy.deepcopy(model, frozen).eval())  # The memo shares what does not change.

        thaw_update = round(rule.thaw_at * num_updates)
        self._thaw_update = thaw_update if thaw_update < num_updates else None
        self._schedule = self.losses.new_tensor(_schedule(rule, num_updates, thaw_update))
        self._number = torch.zeros(1, dtype=torch.int64, device=runner.device)
        self._batch: list[Tensor] = []
        self._forget_graph()
        self._thaw_if_due()

    def __call__(self, inputs: Tensor, labels: Tensor, item_weights: Tensor) -> None:
        batch = [inputs, labels, item_weights]
        if not self._batch:
            self._batch = [torch.empty_like(each) for each in batch]
        for buffer, values in zip(self._batch, batch, strict=True):
            buffer.copy_(values)
        if self._replay:
            self._replay(self.run)
        else:
            self.run()
        self.updates_done += 1
        self._thaw_if_due()

    def run(self) -> None:
        inputs, labels, item_weights = self._batch
        with self._runner.precision():
            losses = self._objective.training_losses(self.last, inputs, labels, self.smoothing)
        losses = losses * item_weights
        losses.mean().backward()
        with torch.no_grad():
            self.losses.copy_(losses)
            share, *rates = self._schedule.index_select(0, self._number)[0].unbind()
            for optimiser, parameters, rate in zip(self._optimisers, self._groups, rates, strict=False):
                optimiser.step(_take_gradients(parameters), rate * self.pace)
            update_average(self._averaged, self._changing, share)
            self._number += 1

    def has_diverged(self) -> bool:
        return not all(each.isfinite().all() for each in self._groups[0])

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.updates_done = state["updates_done"]
        self._thaw_if_due()
        super().load_state_dict(state)
        self._forget_graph()

    def _thaw_if_due(self) -> None:
        if self._thaw_update is None or self.updates_done < self._thaw_update:
            return
        self._thaw_update = None
        frozen = [each for each in self.last.parameters() if not each.requires_grad]
        self.last.thaw()
        self._forget_graph()
        thawed = [each for each in frozen if each.requires_grad]
        if thawed:
            self._track(copy.deepcopy(self.average))  # It needs its own copy of what it shared.
            self._groups.append(thawed)
            self._optimisers.append(Adam(thawed, weight_decay=0))

    def _forget_graph(self) -> None:
        self._replay = Replay(self._runner.device) if self._captures else None

    def _track(self, average: nn.Module) -> None:
        self.average = average
        self._changing = _changing_tensors(self.last)
        self._averaged = _changing_tensors(average)


def _schedule(rule: UpdateRule, num_updates: int, thaw_update: int) -> np.ndarray:
    """A row per update: the average's share, the learning rate, and that of the thawed weights."""
    gentle = replace(rule, optimiser="adam", learning_rate=_THAWED_RATE)
    thawed_rates = np.pad(learning_rates(gentle, num_updates - thaw_update), (thaw_update, 0))
    return np.column_stack([average_shares(rule, num_updates), learning_rates(rule, num_updates), thawed_rates])


def _take_gradients(parameters: list[Any]) -> list[Tensor]:
    """`backward` lays each gradient out like its weight, which fused optimisers rely on."""
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


def _changing_tensors(model: nn.Module) -> list[Tensor]:
    """Those that training changes: weights, and statistics such as batch norm's. A mask of -inf is neither."""
    weights: list[Tensor] = [each for each in model.parameters() if each.requires_grad]
    return weights + [buffer for buffer in model.buffers() if buffer.is_floating_point() and buffer.isfinite().all()]
