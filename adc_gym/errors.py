"""Our exceptions, and the checks that raise them."""

import shlex
from collections.abc import Collection
from importlib import import_module
from importlib.metadata import requires
from numbers import Integral
from types import ModuleType


class InputError(ValueError):
    """A name, setting or file that cannot be used. The message names the cause."""


class RunFailed(RuntimeError):
    """No run finished. The message is the first failure's; a note holds its traceback."""


class RunFailedWarning(RuntimeWarning):
    """A run failed and others finished."""


def require_choice(kind: str, name: object, choices: Collection[str]) -> None:
    if not isinstance(name, str) or name not in choices:
        raise InputError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        wanted = [line.partition(";")[0] for line in requires("adc-gym") or [] if line.endswith(f'"{extra}"')]
        raise InputError(
            f"{error.name} is not installed; it is in the extra [{extra}], so run: pip install {shlex.join(wanted)}"
        ) from error
