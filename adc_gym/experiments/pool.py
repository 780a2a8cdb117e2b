"""`pool`: pickers compared over the whole pool, with no agent."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from adc_gym.errors import require_choice, require_count
from adc_gym.experiments import POOL_SETTINGS, USUAL_ROUNDS
from adc_gym.experiments.arguments import checked_seeds, device_of_runs, named, pinned_device
from adc_gym.experiments.comparison import Comparison
from adc_gym.experiments.gathering import gather
from adc_gym.experiments.pool_run import NEEDS_DATA, PickerSpec, PoolRun
from adc_gym.learners.training import suited_to
from adc_gym.tasks.loading import load_task
from adc_gym.tasks.task import Task, require_data


def pool(
    task: str | Task,
    pickers: Sequence[PickerSpec] | Mapping[str, PickerSpec] | None = None,
    *,
    initial: int | None = None,
    rounds: int = USUAL_ROUNDS,
    seeds: Iterable[int] = (0, 1, 2),
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    export: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Comparison:
    """Let every picker choose from the whole pool at every seed, and return the `Comparison`.

    The arguments that are not listed here are those of `compare`.

    Args:
        pickers: Names, functions or `Rambo` settings; a mapping also gives each its name in the results.
            By default `random` and one that suits the task.
        initial: Labels drawn at random to start with; by default a tenth of the budget. They are charged.
        rounds: The rest of the budget is spent in this many equal parts.
        **settings: `budget`, and those of the environment's settings that are about training.
    """
    require_count("rounds", rounds)
    if initial is not None:
        require_count("initial", initial)
    for name in settings:
        require_choice("setting for a pool", name, POOL_SETTINGS)
    loaded = require_data(load_task(task, data_dir, device=pinned_device(settings.get("device"), ray)), NEEDS_DATA)
    if pickers is None:
        pickers = ["random", loaded.objective.usual_picker]
    for picker in named(pickers).values():  # All share one model.
        loaded = require_data(suited_to(loaded, settings | {"picker": picker}), NEEDS_DATA)
    settings["device"] = device_of_runs(loaded, settings, ray)
    jobs = [
        PoolRun(name, picker, seed, initial, rounds, settings)
        for seed in checked_seeds(seeds)
        for name, picker in named(pickers).items()
    ]
    shared = settings | {"initial": initial, "rounds": rounds}
    return gather(loaded, jobs, shared, out=out, export=export, workers=workers, ray=ray, progress=progress)
