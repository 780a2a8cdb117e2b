"""Where jobs run: in this process, in local processes, or on a Ray cluster. All call the same `attempt`."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from pickle import PicklingError
from typing import Any, Protocol

import joblib
import torch
from joblib.externals.loky.process_executor import BrokenProcessPool

from adc_gym.errors import InputError, import_extra
from adc_gym.experiments.checkpoint import Checkpoint
from adc_gym.experiments.result import Result
from adc_gym.learners.saved import ModelFiles
from adc_gym.tasks.task import AnyTask

Advance = Callable[[float], object]


class Job(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def seed(self) -> int: ...

    def describe(self, task: AnyTask) -> dict[str, Any]:
        """The complete settings as JSON, `budget` and `device` among them. Raises if the run could not start."""

    def execute(self, task: AnyTask, advance: Advance, checkpoint: Checkpoint | None) -> tuple[Result, ModelFiles]:
        """Do the run, calling `advance` with the share done."""


@dataclass(frozen=True)
class Failure:
    run: str
    message: str
    traceback: str

    @classmethod
    def of(cls, run: str, error: Exception) -> "Failure":
        message = " ".join(str(error).split())
        if not isinstance(error, InputError):
            frames = traceback.extract_tb(error.__traceback__)
            place = next((frame for frame in reversed(frames) if "-packages" not in frame.filename), frames[-1])
            message = f"{type(error).__name__}: {message} ({Path(place.filename).name}, line {place.lineno})"
        return cls(run, message, "".join(traceback.format_exception(error)))


Outcome = tuple[str, tuple[Result, ModelFiles] | Failure]


def attempt(
    name: str,
    job: Job,
    task: AnyTask,
    threads: int,
    checkpoint: Checkpoint | None = None,
    gpu: int | None = None,
    advance: Advance = float,
) -> Outcome:
    try:
        with _using_threads(threads), nullcontext() if gpu is None else torch.cuda.device(gpu):
            return name, job.execute(task, advance, checkpoint)
    except Exception as error:  # One run's failure must not lose the others.
        return name, Failure.of(name, error)


def in_processes(
    task: AnyTask,
    jobs: Mapping[str, Job],
    threads: int,
    checkpoints: Mapping[str, Checkpoint],
    workers: int,
    num_gpus: int,
) -> Iterator[Outcome]:
    """joblib maps large arrays into the workers instead of copying them. Jobs take the GPUs in turn."""
    calls = {
        name: joblib.delayed(attempt)(
            name, job, task, threads, checkpoints.get(name), index % num_gpus if num_gpus else None
        )
        for index, (name, job) in enumerate(_seeds_in_turn(jobs))
    }
    with joblib.parallel_config("loky", inner_max_num_threads=threads):
        while calls:
            try:
                for outcome in joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)(
                    [*calls.values()]
                ):
                    del calls[outcome[0]]
                    yield outcome
            except PicklingError as error:
                raise InputError("the task or an agent cannot be sent to another process; use one worker") from error
            except BrokenProcessPool:
                # A worker was killed, perhaps for memory, and took the pool down. The runs that were under way go
                # again one at a time, which shows whose fault it was.
                for name in list(calls)[:workers]:
                    try:
                        yield joblib.Parallel(workers)([calls.pop(name)])[0]
                    except BrokenProcessPool as error:
                        yield name, Failure.of(name, error)


def _seeds_in_turn(jobs: Mapping[str, Job]) -> list[tuple[str, Job]]:
    """Runs at one seed look at the same items. Started together, each would have a backbone encode them all."""
    names = [job.name for job in jobs.values()]
    return sorted(jobs.items(), key=lambda entry: names.index(entry[1].name))


def on_ray(task: AnyTask, jobs: Mapping[str, Job], threads: int, address: str, *, gpu: bool) -> Iterator[Outcome]:
    """The task is sent once. Results come back to this process, so the nodes need no shared disk."""
    ray = import_extra("ray", "ray")
    connected = ray.is_initialized()
    try:
        if not connected:
            ray.init(address, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address!r}: {error}") from error
    try:
        if gpu and not ray.cluster_resources().get("GPU"):
            raise InputError("the Ray cluster has no GPU; pass --device cpu")
        remote, shared = ray.remote(num_cpus=threads, num_gpus=int(gpu), max_retries=1)(attempt), ray.put(task)
        running = {remote.remote(name, job, shared, threads): name for name, job in jobs.items()}
        while running:
            (done,), _ = ray.wait(list(running))
            name = running.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield name, Failure.of(name, error)
    finally:
        if not connected:
            ray.shutdown()


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
