"""Short digests of data and code, so that a folder can tell when an experiment has changed."""

import inspect
from dataclasses import asdict
from functools import partial
from typing import Any

import joblib
import numpy as np
from torch import nn

from adc_gym.data.split import Split
from adc_gym.settings import AnyTask
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.models import Architecture


def describe_task(task: AnyTask) -> dict[str, Any]:
    if isinstance(task, GeneratedTask):
        return {"name": task.name, **asdict(task)}
    return {
        "name": task.name,
        "sources": dict(zip(task.source_names, task.sizes.tolist(), strict=True)),
        "prices": {name: float(price) for name, price in task.prices.items()},
        "model": asdict(task.model) if isinstance(task.model, Architecture) else describe_code(task.model),
        "loss": describe_code(task.objective.loss),
        "score": describe_code(task.metric.compute),
        "data": joblib.hash([_sample(task.pool), _sample(task.test)]),
    }


def describe_code(thing: Any) -> str:
    """A digest of a function's or an object's source, and of the plain values bound to it."""
    if isinstance(thing, partial):
        return joblib.hash([describe_code(thing.func), _plain([*thing.args, *thing.keywords.values()])])
    definition = thing if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing)
    try:
        source = inspect.getsource(definition)
    except (OSError, TypeError):  # Typed at a prompt.
        source = definition.__qualname__
    if inspect.isfunction(thing):
        values = list(inspect.getclosurevars(thing).nonlocals.values())
    else:
        values = [v for name, v in getattr(thing, "__dict__", {}).items() if not name.startswith("_")]
    return joblib.hash([source, _plain(values)])


def _plain(values: list[Any]) -> list[str]:
    return [repr(value) for value in values if isinstance(value, int | float | str | nn.Module)]


def _sample(split: Split) -> list[Any]:
    """Every id and source, with the inputs and labels of items spread over the split."""
    index = np.unique(np.linspace(0, len(split) - 1, 32).astype(int))
    labels = split.labels[split.ids] if isinstance(split.labels, np.ndarray) else split.take_labels(index).numpy()
    return [split.ids, split.sources, np.asarray(labels), split.take_inputs(index).cpu().numpy()]
