"""Checking the arguments that `compare` and `pool` share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from adc_gym.core.devices import choose_device
from adc_gym.envs.settings import read_request
from adc_gym.errors import InputError, require_choice, require_count
from adc_gym.learners.placement import device_for
from adc_gym.names import name_of
from adc_gym.tasks.task import AnyTask

T = TypeVar("T")


def pinned_device(device: Any, ray: str | None) -> str:
    """Chosen once, so that every worker uses the device on record. A cluster's GPUs cannot be checked from here."""
    if not ray:
        return str(choose_device(device))
    require_choice("device for a Ray cluster", str(device or "cpu"), ["cpu", "cuda"])
    return str(device or "cpu")


def device_of_runs(task: AnyTask, settings: Mapping[str, Any], ray: str | None) -> str:
    """The same once the task is loaded, since a small one is faster on the CPU."""
    if ray:
        return pinned_device(settings.get("device"), ray)
    request = read_request(task, settings)
    return str(device_for(request.task, request.asked))


def checked_seeds(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds must be a list such as [0, 1, 2], not {seeds!r}")
    listed = list(dict.fromkeys(seeds))
    for seed in listed:
        require_count("a seed", seed, least=0)
    return [int(seed) for seed in listed]


def named(things: Sequence[T] | Mapping[str, T]) -> Mapping[str, T]:
    if isinstance(things, Mapping):
        return things
    listed: Sequence[Any] = [things] if isinstance(things, str) else things
    names = [name_of(thing) for thing in listed]
    if len(set(names)) < len(names):
        raise InputError(f"two of {names} share a name; list each once, or pass a dict of names")
    return dict(zip(names, listed, strict=True))
