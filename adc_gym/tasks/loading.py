"""From a name to a task."""

import inspect
from pathlib import Path
from typing import Any

from adc_gym.errors import InputError
from adc_gym.names import resolve
from adc_gym.tasks.assemble import customise
from adc_gym.tasks.task import AnyTask


def load_task(task: str | AnyTask, data_dir: str | Path | None = None, **changes: Any) -> AnyTask:
    """A task by name, with another `model`, `prices` or `image_size` if those are given.

    `device` is for a task whose inputs go through a frozen model.
    """
    if isinstance(task, Path) or (isinstance(task, str) and Path(task).suffix and ":" not in task):
        raise InputError(f"{task} is data and not a task's name; use --data, or adc_gym.task_from_table in Python")
    loaded = resolve("task", task) if isinstance(task, str) else task
    changes = {name: value for name, value in changes.items() if value is not None}
    if isinstance(task, str) and callable(loaded):
        parameters = list(inspect.signature(loaded).parameters)
        taken = {name: changes.pop(name) for name in parameters[1:] if name in changes}
        loaded = loaded(data_dir, **taken) if parameters else loaded()
    if not isinstance(loaded, AnyTask):
        raise InputError(f"task must be a name or a Task, not {type(loaded).__name__}")
    if "image_size" in changes:
        raise InputError(f"the task {loaded.name} has no image size to set")
    changes.pop("device", None)
    return customise(loaded, **changes)
