"""`run` and `compare`: what the command line does, as one call each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from adc_gym.agents import AgentSpec
from adc_gym.envs.settings import configure
from adc_gym.errors import InputError
from adc_gym.experiments import POOL_SETTINGS, USUAL_ROUNDS
from adc_gym.experiments.arguments import checked_seeds, device_of_runs, named, pinned_device
from adc_gym.experiments.comparison import Comparison
from adc_gym.experiments.executors import Job
from adc_gym.experiments.gathering import gather
from adc_gym.experiments.loop import AgentRun
from adc_gym.experiments.pool_run import PoolRun
from adc_gym.experiments.result import Result
from adc_gym.learners.training import suited_to, takes_no_rule
from adc_gym.tasks.loading import load_task
from adc_gym.tasks.task import AnyTask, Task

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
