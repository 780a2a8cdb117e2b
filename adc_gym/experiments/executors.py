"""Where jobs run: in this process, in local processes, or on a Ray cluster. All take the same steps."""

import sysconfig
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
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

Steps = Generator[float, None, tuple[Result, ModelFiles]]
Lane = AbstractContextManager[object]  # What a run takes each of its steps in.
_RUNS_PER_GPU = 8


class Job(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def seed(self) -> int: ...

    def describe(self, task: AnyTask) -> dict[str, Any]:
        """The complete settings as JSON, `budget` and `device` among them. Raises if the run could not start."""

    def execute(self, task: AnyTask, checkpoint: Checkpoint | None) -> Steps:
        """Do the run, yielding the share done wherever another run may take a turn."""


def _is_users(file: str) -> bool:
    """Whether code is outside Python and its packages. Compiled Cython names its files without their package's path."""
    return not ("-packages" in file or file.startswith(sysconfig.get_path("stdlib")) or file.endswith(".pyx"))


@dataclass(frozen=True)
class Failure:
    run: str
    message: str
    traceback: str
    lacked_gpu_memory: bool = False

    @classmethod
    def of(cls, run: str, error: Exception) -> "Failure":
        message = " ".join(str(error).split())
        if not isinstance(error, InputError):
            frames = traceback.extract_tb(error.__traceback__)
            place = next((frame for frame in reversed(frames) if _is_users(frame.filename)), frames[-1])
            message = f"{type(error).__name__}: {message} ({Path(place.filename).name}, line {place.lineno})"
        return cls(run, message, "".join(traceback.format_exception(error)), isinstance(error, torch.OutOfMemoryError))


Outcome = tuple[str, tuple[Result, ModelFiles] | Failure]


@dataclass
class _Running:
    name: str
    steps: Steps
    lane: Lane


def in_turns(
    task: AnyTask,
    jobs: Mapping[str, Job],
    threads: int,
    checkpoints: Mapping[str, Checkpoint],
    lanes: Sequence[Lane],
    report: Callable[[float], object] = lambda done: None,
) -> Iterator[Outcome]:
    """In this process, one run to a lane, each taking a step in turn. `report` hears how many runs' worth is done.

    Runs that find no room on a GPU beside the others go again at the end, one at a time.
    """
    waiting = deque(jobs)
    idle = list(lanes)
    running: deque[_Running] = deque()
    shares: dict[str, float] = {}
    crowded_out = {}

    def note(name: str, share: float) -> None:
        shares[name] = share
        report(sum(shares.values()))

    while waiting or running:
        while waiting and idle:
            name = waiting.popleft()
            running.append(_Running(name, jobs[name].execute(task, checkpoints.get(name)), idle.pop()))
        with _using_threads(threads):
            lane, (name, ending) = _until_one_ends(running, note)
        idle.append(lane)
        if isinstance(ending, Failure) and ending.lacked_gpu_memory and len(lanes) > 1:
            crowded_out[name] = jobs[name]
            note(name, 0)
        else:
            note(name, 1)
            yield name, ending
    if crowded_out:
        done = sum(shares.values())
        yield from in_turns(task, crowded_out, threads, checkpoints, lanes[:1], lambda more: report(done + more))


def _until_one_ends(running: deque[_Running], note: Callable[[str, float], None]) -> tuple[Lane, Outcome]:
    while True:
        run = running.popleft()
        try:
            with run.lane:
                share = next(run.steps)
        except StopIteration as end:
            return run.lane, (run.name, end.value)
        except Exception as error:  # One run's failure must not lose the others.
            return run.lane, (run.name, Failure.of(run.name, error))
        running.append(run)
        note(run.name, share)


def gpu_lanes(device: str, num_runs: int) -> list[Lane]:
    """A stream for each run, so that its kernels go on while Python serves the others."""
    streams = [torch.cuda.Stream(torch.device(device)) for _ in range(min(num_runs, _RUNS_PER_GPU))]
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream(stream.device))  # The caller's data may be on the GPU already.
    return [torch.cuda.stream(stream) for stream in streams]


def attempt(
    name: str, job: Job, task: AnyTask, threads: int, checkpoint: Checkpoint | None = None, gpu: int | None = None
) -> Outcome:
    """One run from start to end, in a worker."""
    lane = nullcontext() if gpu is None else torch.cuda.device(gpu)
    return next(in_turns(task, {name: job}, threads, {name: checkpoint} if checkpoint else {}, [lane]))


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
        remote = ray.remote(num_cpus=threads, num_gpus=int(gpu), max_retries=1)(attempt)
        shared = ray.put(task)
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
