"""Running many jobs on one task: in this process or spread over cores, resuming what is on disk."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import joblib
import pandas as pd
import torch
from tqdm import tqdm

from adc_gym.errors import InputError, require_count
from adc_gym.experiments.fingerprint import describe_task
from adc_gym.experiments.folder import Folder, run_name, write_atomically
from adc_gym.experiments.result import Result
from adc_gym.learning.devices import PrivateRandomness
from adc_gym.settings import AnyTask
from adc_gym.spreadsheet import to_csv
from adc_gym.tasks.models import Architecture
from adc_gym.trained import ModelFiles, TrainedModel, load_model


class Job(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def seed(self) -> int: ...

    def describe(self, task: AnyTask) -> dict[str, Any]:
        """The complete settings as JSON, `budget` among them. Raises if the run could not start."""

    def execute(self, task: AnyTask, advance: Callable[[float], object]) -> tuple[Result, ModelFiles]:
        """Do the run, calling `advance` with the share done."""


@dataclass(frozen=True)
class Failure:
    run: str
    message: str
    traceback: str


def sweep(
    task: AnyTask,
    jobs: Sequence[Job],
    shared: dict[str, Any],
    *,
    out: str | Path | None,
    workers: int | None,
    progress: bool,
) -> tuple[list[Result], list[Result], list[Failure]]:
    """Run the jobs that `out` does not hold yet.

    Args:
        shared: The settings that the user gave for all jobs. Runs with others never share a folder.

    Returns:
        Every result in `out`, the results of `jobs` among them, and the failures.
    """
    if workers is not None:
        require_count("workers", workers)
    described = [job.describe(task) for job in jobs]
    names = [run_name(job.name, each["budget"], job.seed) for job, each in zip(jobs, described, strict=True)]
    results: dict[str, Result | None] = dict.fromkeys(names)
    folder = None
    if out is not None:
        with PrivateRandomness(0, torch.device("cpu")).active():  # A Dataset's transforms may draw.
            experiment = {"task": describe_task(task), "given": shared}
        folder = Folder(out, experiment | {"runs": dict(zip(names, described, strict=True))})
        results = {name: folder.load(name) for name in folder.run_names}
    missing = {name: job for name, job in zip(names, jobs, strict=True) if results[name] is None}

    # Sums in a convolution depend on the thread count. So that a result does not depend on how a sweep was
    # spread out or resumed, each of its runs gets one thread. Only a lone run gets them all.
    threads = torch.get_num_threads() if len(jobs) == 1 else 1
    workers = min(workers or joblib.cpu_count(only_physical_cores=True), max(len(missing), 1))
    factory = None if isinstance(task.model, Architecture) else getattr(task.model, "source", task.model)
    failures = []
    bar_format = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}]"
    with tqdm(total=len(missing), disable=None if progress else True, bar_format=bar_format, leave=False) as bar:
        if progress and len(missing) < len(jobs):
            bar.write(f"{len(jobs) - len(missing)} of {len(jobs)} runs are in {out} already")
        for done, (name, outcome) in enumerate(_outcomes(task, missing, workers, threads, bar), 1):
            if isinstance(outcome, Failure):
                failures.append(outcome)
                if folder:
                    folder.save_failure(name, outcome.traceback)
                continue
            result, files = outcome
            results[name] = result
            if folder:
                folder.save(name, result, files)
                _write_table(folder, results)
            else:
                result.open_model = partial(TrainedModel, files, factory)
            if progress:
                bar.write(f"[{done}/{len(missing)}] {name}: worst {result.worst:.3f}, {result.seconds:.1f} s")
    if folder:
        _write_table(folder, results)
        for name, stored in results.items():
            if stored:
                stored.open_model = partial(load_model, folder.run_path(name), factory)
    return list(filter(None, results.values())), list(filter(None, map(results.get, names))), failures


def _outcomes(
    task: AnyTask, jobs: dict[str, Job], workers: int, threads: int, bar: tqdm
) -> Iterator[tuple[str, tuple[Result, ModelFiles] | Failure]]:
    if workers == 1:
        for done, (name, job) in enumerate(jobs.items()):
            yield _attempt(name, job, task, threads, lambda share, done=done: bar.update(done + share - bar.n))
        return
    calls = (joblib.delayed(_attempt)(name, job, task, threads) for name, job in jobs.items())
    with joblib.parallel_config("loky", inner_max_num_threads=threads):
        for outcome in joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)(calls):
            bar.update()
            yield outcome


def _attempt(
    name: str, job: Job, task: AnyTask, threads: int, advance: Callable[..., object] = lambda share: None
) -> tuple[str, tuple[Result, ModelFiles] | Failure]:
    try:
        with _using_threads(threads):
            return name, job.execute(task, advance)
    except Exception as error:  # One run's failure must not lose the others.
        return name, Failure(name, one_line(error), traceback.format_exc())


def one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, InputError):
        return text
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if "-packages" not in frame.filename), frames[-1])
    return f"{type(error).__name__}: {text} ({Path(place.filename).name}, line {place.lineno})"


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _write_table(folder: Folder, results: dict[str, Result | None]) -> None:
    if rows := [result.row() for result in results.values() if result]:
        write_atomically(folder.path / "results.csv", to_csv(pd.DataFrame(rows)))
