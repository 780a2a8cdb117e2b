"""Running many jobs on one task, saving each as it ends and resuming what is on disk."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from adc_gym.core.randomness import PrivateRandomness
from adc_gym.errors import InputError, require_count
from adc_gym.experiments.checkpoint import Checkpoint
from adc_gym.experiments.executors import Failure, Job, Outcome, gpu_lanes, in_processes, in_turns, on_ray
from adc_gym.experiments.fingerprint import describe_task
from adc_gym.experiments.folder import Folder, locked, run_name
from adc_gym.experiments.result import Result
from adc_gym.files import write_atomically
from adc_gym.learners.saved import TrainedModel, load_model
from adc_gym.spreadsheet import to_csv
from adc_gym.tasks.models import Architecture, ClosedForm
from adc_gym.tasks.task import AnyTask, Task

_ENCODED_AT_ONCE = 1024
_VALUES_AT_ONCE = 2**26  # A detector's features are as large as the images.
_TABLE_WRITES = 25  # In a long sweep.
_BAR = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}]"


def sweep(
    task: AnyTask,
    jobs: Sequence[Job],
    shared: dict[str, Any],
    *,
    out: str | Path | None,
    workers: int | None,
    ray: str | None,
    progress: bool,
) -> tuple[list[Result], list[Result], list[Failure]]:
    """Run the jobs that `out` does not hold yet.

    Args:
        shared: The settings that the user gave for all jobs. Runs with others never share a folder.
            The `device` is among them.

    Returns:
        Every result in `out`, the results of `jobs` among them, and the failures.
    """
    if workers is not None:
        require_count("workers", workers)
        if ray:
            raise InputError("give either workers or a Ray address")
    described = [job.describe(task) for job in jobs]
    names = [run_name(job.name, each["budget"], job.seed) for job, each in zip(jobs, described, strict=True)]
    # Sums in a convolution depend on the thread count. So that a result does not depend on how a sweep was
    # spread out or resumed, each of its runs gets one thread. Only a lone local run gets them all.
    threads = torch.get_num_threads() if len(jobs) == 1 and not ray else 1
    results: dict[str, Result | None] = dict.fromkeys(names)
    if isinstance(task, Task) and getattr(task.encoder, "backbone", None) and not ray:
        _encode_test_items(task)
    with ExitStack() as stack:
        folder = None
        checkpoints = {}
        if out is not None:
            with PrivateRandomness(0).active():  # A Dataset's transforms may draw.
                experiment = {"task": describe_task(task), "given": shared}
            stack.enter_context(locked(out))
            folder = Folder(out, experiment | {"runs": dict(zip(names, described, strict=True))})
            results = {name: folder.load(name) for name in folder.run_names}
            checkpoints = {name: folder.checkpoint(name, threads) for name in names}
        missing = {name: job for name, job in zip(names, jobs, strict=True) if results[name] is None}
        bar = stack.enter_context(
            tqdm(total=len(missing), disable=None if progress else True, bar_format=_BAR, leave=False)
        )
        say = bar.write if progress else lambda line: None
        if len(missing) < len(jobs):
            say(f"{len(jobs) - len(missing)} of {len(jobs)} runs are in {out} already")
        outcomes = _outcomes(task, missing, threads, checkpoints, workers, ray, shared["device"], bar)
        failures = _keep(task, outcomes, results, folder, bar, say)
    finished = {name: result for name, result in results.items() if result}
    return list(finished.values()), [finished[name] for name in names if name in finished], failures


def _encode_test_items(task: Task) -> None:
    """Every run needs them, so a backbone does that once, with all cores. A missing model is reported here too."""
    size = min(_ENCODED_AT_ONCE, _VALUES_AT_ONCE // task.test.first_input().numel() + 1)
    for items in np.array_split(np.arange(len(task.test)), len(task.test) // size + 1):
        task.test.take_inputs(items)


def _keep(
    task: AnyTask,
    outcomes: Iterator[Outcome],
    results: dict[str, Result | None],
    folder: Folder | None,
    bar: tqdm,
    say: Callable[[str], object],
) -> list[Failure]:
    """Put each outcome into `results` and the folder as it arrives, and give every result its model."""
    factory = None if isinstance(task.model, Architecture | ClosedForm) else getattr(task.model, "source", task.model)
    failures = []
    for done, (name, outcome) in enumerate(outcomes, 1):
        bar.update(max(done - bar.n, 0))
        if isinstance(outcome, Failure):
            failures.append(outcome)
            if folder:
                folder.save_failure(name, outcome.traceback)
            continue
        result, files = outcome
        results[name] = result
        if folder:
            folder.save(name, result, files)
            if done % max(len(results) // _TABLE_WRITES, 1) == 0:  # The whole table is written each time.
                _write_table(folder, results)
        else:
            result.open_model = partial(TrainedModel, files, factory)
        say(f"[{done}/{bar.total}] {name}: worst {result.worst:.3g}, {result.seconds:.1f} s")
    if folder:
        _write_table(folder, results)
        for name, stored in results.items():
            if stored:
                stored.open_model = partial(load_model, folder.run_path(name), factory)
    return failures


def _outcomes(
    task: AnyTask,
    jobs: Mapping[str, Job],
    threads: int,
    checkpoints: Mapping[str, Checkpoint],
    workers: int | None,
    ray: str | None,
    device: str,
    bar: tqdm,
) -> Iterator[Outcome]:
    gpu = torch.device(device).type == "cuda"
    shares_gpu = gpu and workers is None and len(jobs) > 1
    workers = min(workers or (1 if gpu else joblib.cpu_count(only_physical_cores=True)), len(jobs))
    if ray and jobs:
        yield from on_ray(task, jobs, threads, ray, gpu=gpu)
    elif workers > 1:
        yield from in_processes(task, jobs, threads, checkpoints, workers, torch.cuda.device_count() if gpu else 0)
    else:
        lanes = gpu_lanes(device, len(jobs)) if shares_gpu else [nullcontext()]
        yield from in_turns(task, jobs, threads, checkpoints, lanes, lambda done: bar.update(done - bar.n))


def _write_table(folder: Folder, results: dict[str, Result | None]) -> None:
    if rows := [result.row() for result in results.values() if result]:
        write_atomically(folder.path / "results.csv", to_csv(pd.DataFrame(rows)))
