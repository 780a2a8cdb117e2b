"""Short digests of data and code, so that a folder can tell when an experiment has changed."""

import hashlib
import inspect
import sys
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path, PurePath
from typing import Any

import joblib
import numpy as np
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

import adc_gym.agents
from adc_gym.data.split import Split
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.linear import LinearTask
from adc_gym.tasks.models import Architecture, OwnEstimator
from adc_gym.tasks.task import AnyTask

# Their code is covered by the versions in settings.json, or is none of the experiment's business.
_LIBRARIES = {"adc_gym", "gymnasium", "numpy", "pandas", "stable_baselines3", "torch", *sys.stdlib_module_names}


def describe_task(task: AnyTask) -> dict[str, Any]:
    if isinstance(task, GeneratedTask):
        return {"name": task.name, **asdict(task)}
    if isinstance(task, LinearTask):
        data = [task.rows.numpy(), task.row_sources, task.reward.products.numpy(), _contents(task.test)]
        return {"name": task.describe(), "score": describe_code(task.metric), "data": joblib.hash(data)}
    return {
        "name": task.name,
        "sources": dict(zip(task.source_names, task.sizes.tolist(), strict=True)),
        "prices": {name: float(price) for name, price in task.prices.items()},
        "model": _describe_model(task.model),
        "loss": describe_code(task.objective.loss),
        "score": describe_code(task.metric),
        "data": joblib.hash([_contents(task.pool), _contents(task.test), repr(task.encoder)]),
    }


def _describe_model(model: Any) -> Any:
    if isinstance(model, Architecture):
        return asdict(model)
    if isinstance(model, OwnEstimator):
        return joblib.hash(model.source)
    return describe_code(model)


@cache
def describe_own_code() -> str:
    """A digest of this package's files."""
    digest = hashlib.sha256()
    for package in (adc_gym, adc_gym.agents):
        folder = Path(str(package.__file__)).parent
        for file in sorted([*folder.rglob("*.py"), *folder.rglob("*.safetensors")]):
            name = file.relative_to(folder).as_posix()
            if not name.startswith("agents/"):  # In a checkout that is a link, which some Pythons follow.
                digest.update(name.encode() + file.read_bytes())
    return digest.hexdigest()[:16]


def describe_code(thing: Any) -> str:
    """A digest of a function's or an object's source, and of the values bound to it."""
    return joblib.hash(_essence(thing, depth=5))


def _essence(thing: Any, depth: int) -> Any:
    """What tells one such thing from another, without what changes between processes."""
    if thing is None or isinstance(thing, int | float | str | bytes | PurePath | np.ndarray | np.generic):
        return thing
    if isinstance(thing, Tensor):
        return None if is_lazy(thing) else thing.detach().cpu().double().numpy()
    if not depth or inspect.ismodule(thing):
        return None
    if isinstance(thing, Mapping):
        return [(str(key), _essence(value, depth - 1)) for key, value in thing.items()]
    if isinstance(thing, list | tuple):
        return [_essence(each, depth - 1) for each in thing]
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, partial):
        return _essence([thing.func, thing.args, thing.keywords], depth)
    definition: Any = thing if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing)
    source = _source(definition)
    if isinstance(thing, nn.Module):
        return [source, repr(thing), _essence(thing.state_dict(), 1)]
    if inspect.isfunction(thing):
        used = inspect.getclosurevars(thing)
        return [source, _essence([thing.__defaults__, used.nonlocals, used.globals], min(depth, 3))]
    if definition is thing:
        return [source, None]
    attributes = _essence(getattr(thing, "__dict__", {}), depth)
    package = definition.__module__.partition(".")[0]
    if package in _LIBRARIES:
        return [source, attributes]
    # The user's own class: its methods may read constants and helpers from their module.
    methods = []
    for base in type(thing).__mro__:
        methods += [member for member in vars(base).values() if inspect.isfunction(member)]
    return [source, attributes, _essence(methods, depth)]


@cache
def _source(definition: Any) -> str:
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError):  # Built in, or typed at a prompt.
        code = getattr(definition, "__code__", None)
        constants = [each for each in getattr(code, "co_consts", ()) if not inspect.iscode(each)]
        return f"{getattr(definition, '__qualname__', '')} {getattr(code, 'co_code', '')} {constants}"


def _contents(split: Split) -> list[Any]:
    """Every id, source and label. Inputs that are read lazily are sampled."""
    sample_size = 32
    sample = np.unique(np.linspace(0, len(split) - 1, sample_size).astype(int))
    inputs = split.inputs if isinstance(split.inputs, np.ndarray) else split.take_inputs(sample).cpu().numpy()
    labels = split.take_labels(np.arange(len(split))).numpy()
    return [split.ids, split.sources, labels, inputs]
