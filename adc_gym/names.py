"""From a name to the thing it stands for.

A built-in agent, task or picker is a file that defines `make`: `epsilon_greedy.py` is
`epsilon-greedy`. Anything else is reached as `module:attribute`.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

from adc_gym.errors import InputError, require_choice

_PACKAGES = {"agent": "adc_gym.agents", "picker": "adc_gym.pickers", "task": "adc_gym.tasks.builtin"}


def builtin_names(kind: str) -> list[str]:
    """List the built-in names of a kind without importing their files."""
    files = pkgutil.iter_modules(import_module(_PACKAGES[kind]).__path__)
    return sorted(file.name.replace("_", "-") for file in files)


def resolve(kind: str, name: str) -> Any:
    if ":" in name:
        return import_attribute(name)
    require_choice(kind, name, [*builtin_names(kind), "module:attribute"])
    return import_module(f"{_PACKAGES[kind]}.{name.replace('-', '_')}").make


def name_of(thing: object) -> str:
    """What results call an agent or a picker that was given without a name."""
    return thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)


def import_attribute(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        raise InputError(f"{name!r} names a file; from its folder write {Path(module).stem}:{attribute}")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"cannot load {name!r}: {type(error).__name__}: {error}") from error
