"""Adaptive data collection for the worst source. Importing this registers `AdaptiveCollect-v0`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:  # Editors and type checkers cannot follow `__getattr__` below.
    from adc_gym.agents import Agent as Agent
    from adc_gym.agents import Context as Context
    from adc_gym.campaign.api import Campaign as Campaign
    from adc_gym.errors import InputError as InputError
    from adc_gym.experiments.compare import compare as compare
    from adc_gym.experiments.compare import run as run
    from adc_gym.experiments.export import export_collected as export_collected
    from adc_gym.experiments.pool import pool as pool
    from adc_gym.learners.base import Learner as Learner
    from adc_gym.learners.rules import UpdateRule as UpdateRule
    from adc_gym.learners.saved import load_model as load_model
    from adc_gym.picking.arrays import pick as pick
    from adc_gym.rambo.selector import Rambo as Rambo
    from adc_gym.rl.agent import Sb3Agent as Sb3Agent
    from adc_gym.rl.vec_env import BatchedVecEnv as BatchedVecEnv
    from adc_gym.tasks.detection.build import task_from_boxes as task_from_boxes
    from adc_gym.tasks.from_arrays import task_from_arrays as task_from_arrays
    from adc_gym.tasks.from_dataset import task_from_dataset as task_from_dataset
    from adc_gym.tasks.from_table import task_from_table as task_from_table
    from adc_gym.tasks.generated import GeneratedTask as GeneratedTask
    from adc_gym.tasks.loading import load_task as load_task
    from adc_gym.tasks.to_linear import linear_task as linear_task

gymnasium.register(
    id="AdaptiveCollect-v0",
    entry_point="adc_gym.envs.env:AdaptiveCollectEnv",
    vector_entry_point="adc_gym.envs.vector_env:make_vector_env",
)

# Loaded on first use, so that importing the package does not import torch.
_EXPORTS = {
    "Agent": "agents",
    "BatchedVecEnv": "rl.vec_env",
    "Sb3Agent": "rl.agent",
    "Campaign": "campaign.api",
    "Context": "agents",
    "GeneratedTask": "tasks.generated",
    "InputError": "errors",
    "Learner": "learners.base",
    "UpdateRule": "learners.rules",
    "compare": "experiments.compare",
    "linear_task": "tasks.to_linear",
    "load_model": "learners.saved",
    "task_from_arrays": "tasks.from_arrays",
    "task_from_boxes": "tasks.detection.build",
    "export_collected": "experiments.export",
    "load_task": "tasks.loading",
    "task_from_dataset": "tasks.from_dataset",
    "task_from_table": "tasks.from_table",
    "pick": "picking.arrays",
    "pool": "experiments.pool",
    "Rambo": "rambo.selector",
    "run": "experiments.compare",
}
__all__ = [name for name in _EXPORTS if name != "BatchedVecEnv"]  # It needs an extra.


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'adc_gym' has no attribute {name!r}")
    return getattr(import_module(f"adc_gym.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
