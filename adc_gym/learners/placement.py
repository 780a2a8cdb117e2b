"""The device that `auto` gives a task. A GPU pays microseconds for every call, which only enough arithmetic repays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from adc_gym.core.devices import choose_device
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.hardware import is_auto
from adc_gym.learners.neural.runner import count_weights
from adc_gym.learners.rules import UpdateRule
from adc_gym.tasks.task import AnyTask, Task

_LEAST_GPU_EPISODES = 1024
_LEAST_GPU_PRODUCTS = 2**24  # Weights times items in an update: about a millisecond on one core.


def device_for(task: AnyTask, asked: Mapping[str, Any]) -> torch.device:
    """The one among the `asked` settings, or else the faster one for a single episode."""
    device = asked.get("device")
    has_a_choice = is_auto(device) and torch.cuda.is_available()
    batch_size = asked.get("batch_size") or getattr(asked.get("update"), "batch_size", UpdateRule.batch_size)
    return choose_device(device, suits_gpu=has_a_choice and _suits_gpu(task, batch_size))


def device_for_batch(device: str | torch.device | None, num_episodes: int) -> torch.device:
    """For episodes that train in one set of tensor operations."""
    return choose_device(device, suits_gpu=num_episodes >= _LEAST_GPU_EPISODES)


def may_suit_gpu(model: object, encoder: object) -> bool:
    """Only networks do, pretrained encoders among them. Any other kind of model names its `learner`."""
    return _is_pretrained(encoder) or not hasattr(model, "learner")


def _is_pretrained(encoder: object) -> bool:
    return bool(getattr(encoder, "backbone", None))


def _suits_gpu(task: AnyTask, batch_size: int) -> bool:
    if not isinstance(task, Task) or not may_suit_gpu(task.model, task.encoder):
        return False
    if _is_pretrained(task.encoder):  # Encoding is most of the work. The head computes on the CPU all the same.
        return True
    with PrivateRandomness(0).active():  # Reading an item and building a network may both draw.
        inputs = task.pool.take_inputs(np.arange(1))
        if inputs.ndim > 2 or not inputs.is_floating_point():  # Images and sequences use each weight many times.
            return True
        return count_weights(task.model()) * batch_size >= _LEAST_GPU_PRODUCTS
