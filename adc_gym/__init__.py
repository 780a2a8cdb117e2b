"""Adaptive data collection for the worst source. Importing this registers `AdaptiveCollect-v0`."""

from importlib import import_module
from typing import Any

import gymnasium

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
