"""`run` and `compare`: what the command line does, as one call each."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from adc_gym.agents import AgentSpec
from adc_gym.core.devices import choose_device
from adc_gym.data.boxes.export import FORMATS
from adc_gym.envs.settings import configure, read_request
from adc_gym.errors import InputError, RunFailed, RunFailedWarning, require_choice, require_count
from adc_gym.experiments import POOL_SETTINGS, USUAL_ROUNDS
from adc_gym.experiments.comparison import Comparison
from adc_gym.experiments.executors import Failure, Job
from adc_gym.experiments.export import export_collected, require_boxes
from adc_gym.experiments.folder import run_name
from adc_gym.experiments.loop import AgentRun
from adc_gym.experiments.pool_run import PoolRun
from adc_gym.experiments.result import Result
from adc_gym.experiments.sweep import sweep
from adc_gym.learners.placement import device_for
from adc_gym.learners.training import suited_to, takes_no_rule
from adc_gym.names import name_of
from adc_gym.tasks.loading import load_task
from adc_gym.tasks.task import AnyTask, Task

T = TypeVar("T")
_OVER_POOL = "pool-"
_ROUNDS_OF_REFITTING = 8  # A network trains anew in each round, so it gets fewer.


def compare(
    task: str | AnyTask = "generated",
    agents: Sequence[AgentSpec] | Mapping[str, AgentSpec] | None = None,
    *,
    seeds: Iterable[int] = (0, 1, 2),
    budgets: Iterable[float] | None = None,
    target: float | None = None,
    retrain: bool = False,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    export: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Comparison:
    """Run every agent at every seed, and return the `Comparison`.

    Args:
        task: A built-in name, `module:attribute` or a task.
        agents: Names, agents or their factories; a mapping also gives each its name in the results.
            `pool-margin`, or another picker after `pool-`, picks from the whole pool in place of an agent.
            By default `equal`, `pool-margin` and `default`.
        seeds: Runs at one seed share starting weights and each source's order of arrival.
        budgets: Several budgets instead of `budget`, with a complete run at each.
        target: With `budgets`, the worst-source score for which the report gives the labels needed.
        retrain: Whether to also train a new model in the ordinary way on what each run collected.
        data_dir: Where named data sets are kept.
        out: A folder for results, models and plots. Runs that it already holds are not repeated.
        export: For detection, `coco` or `yolo`: write what each run collected into its folder in `out`.
        workers: Processes to use; by default one per core, or on a GPU one that the runs share.
        ray: The address of a Ray cluster to use instead.
        progress: Whether to show a progress bar and a line per run.
        **settings: Those in docs/environment.md, such as `budget`, `picker` and `device`.
    """
    if budgets is not None and settings.get("budget") is not None:
        raise InputError("give either budget or budgets")
    seeds = checked_seeds(seeds)
    loaded = suited_to(load_task(task, data_dir, device=pinned_device(settings.get("device"), ray)), settings)
    settings["device"] = device_of_runs(loaded, settings, ray)
    lineup = named(_usual_lineup(loaded, settings) if agents is None else agents)
    jobs = [
        _job(loaded, name, agent, seed, settings | {"budget": budget}, retrain)
        for budget in ([settings.get("budget")] if budgets is None else dict.fromkeys(budgets))
        for seed in seeds
        for name, agent in lineup.items()
    ]
    shared = settings | {"retrain": retrain or None}
    comparison = gather(loaded, jobs, shared, out=out, export=export, workers=workers, ray=ray, progress=progress)
    return replace(comparison, target=target)


def run(task: str | AnyTask = "generated", agent: AgentSpec = "default", *, seed: int = 0, **options: Any) -> Result:
    """Let one agent spend the budget once, and return the `Result`.

    Args:
        task: A built-in name, `module:attribute` or a task.
        agent: A name from docs/agents.md, an agent, or its class.
        seed: Fixes all that is random in the run.
        **options: Those of `compare`, such as `budget` and `out`.
    """
    comparison = compare(task, [agent], seeds=[seed], **options)
    return comparison.asked[0]


def _usual_lineup(task: AnyTask, settings: Mapping[str, Any]) -> list[str]:
    """Ours beside what a user would do otherwise. The paper's setting has no pool method, so there its UCB runs."""
    _, complete = configure(task, **{**settings, "device": "cpu", "reward": False})
    if settings.get("protocol") or complete.update.mixture == "chosen" or not isinstance(task, Task):
        return ["equal", "ucb", "default"]
    return ["equal", _OVER_POOL + task.objective.usual_picker, "default"]


def _job(task: AnyTask, name: str, agent: AgentSpec, seed: int, settings: Mapping[str, Any], retrain: bool) -> Job:
    if not isinstance(agent, str) or not agent.startswith(_OVER_POOL):
        return AgentRun(name, agent, seed, settings, retrain)
    rounds = _ROUNDS_OF_REFITTING if takes_no_rule(task) else USUAL_ROUNDS
    keywords = {setting: settings[setting] for setting in POOL_SETTINGS if setting in settings}
    return PoolRun(name, agent.removeprefix(_OVER_POOL), seed, None, rounds, keywords)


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


def _all_failed(first: Failure) -> RunFailed:
    error = RunFailed(f"{first.run} failed: {first.message}")
    error.add_note(first.traceback)
    return error
