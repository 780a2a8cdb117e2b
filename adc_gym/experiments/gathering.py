"""From jobs to a comparison, with its plots and exports."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adc_gym.data.boxes.export import FORMATS
from adc_gym.errors import InputError, RunFailed, RunFailedWarning, require_choice
from adc_gym.experiments.comparison import Comparison
from adc_gym.experiments.executors import Failure, Job
from adc_gym.experiments.export import export_collected, require_boxes
from adc_gym.experiments.folder import run_name
from adc_gym.experiments.sweep import sweep
from adc_gym.names import name_of
from adc_gym.tasks.task import AnyTask


def gather(
    task: AnyTask,
    jobs: Sequence[Job],
    settings: Mapping[str, Any],
    *,
    out: str | Path | None,
    export: str | None,
    **options: Any,
) -> Comparison:
    """Sweep, then report failures and draw the plots."""
    if not jobs:
        raise InputError("nothing to run: give at least one name, one seed and one budget")
    if export is not None:
        require_choice("format", export, FORMATS)
        require_boxes(task)
        if out is None:
            raise InputError("export needs an output folder; pass out=")
    shared = {
        name: name_of(value) if callable(value) else str(value)
        for name, value in settings.items()
        if value is not None and name != "budget"
    }
    results, asked, failures = sweep(task, jobs, shared, out=out, **options)
    if not asked:
        raise _all_failed(failures[0])
    for failure in failures:
        warnings.warn(f"{failure.run} failed: {failure.message}", RunFailedWarning, stacklevel=3)
    comparison = Comparison(task, results, asked, failures, None if out is None else Path(out).expanduser())
    if comparison.out is not None:
        from adc_gym.experiments.plots import save_plots  # matplotlib takes a while to import.

        save_plots(comparison, comparison.out)
        for result in asked if export else ():
            folder = comparison.out / "runs" / run_name(result.agent, result.budget, result.seed) / str(export)
            if not folder.exists():
                export_collected(task, result, folder, str(export))
    return comparison


def _all_failed(first: Failure) -> RunFailed:
    error = RunFailed(f"{first.run} failed: {first.message}")
    error.add_note(first.traceback)
    return error
