"""A set of finished runs, and what can be said about them."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from adc_gym.experiments.estimated import estimates_text
from adc_gym.experiments.executors import Failure
from adc_gym.experiments.findings import control_of, paired_difference, spending_to_reach, verdict
from adc_gym.experiments.result import Result, worst_and_mean
from adc_gym.experiments.statistics import UNBOUNDED, interval, score_bounds
from adc_gym.learners.reading import split_scores
from adc_gym.tasks.task import AnyTask, Task

_MOST_SOURCES_SHOWN = 20
_MOST_KNOWN_LABELS = 100_000


@dataclass(frozen=True, repr=False)
class Comparison:
    """The finished runs of `compare` or `pool`. Printing it gives the report.

    Attributes:
        results: One per finished run, including those that earlier calls left in `out`.
        asked: The results that this call asked for.
        failures: One per run that raised an exception.
        out: The output folder, if there is one.
        target: The worst-source score for `labels_needed`; by default the control's at its largest budget.
    """

    task: AnyTask
    results: list[Result]
    asked: list[Result]
    failures: list[Failure]
    out: Path | None = None
    target: float | None = None

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per run, as in results.csv."""
        return pd.DataFrame([result.row() for result in self.results])

    @cached_property
    def _style(self) -> str:
        """Three decimals, or more where the scores are small."""
        sizes = [abs(result.mean) for result in self.results if 0 < abs(result.mean) < math.inf]
        return f".{max(3, 2 - math.floor(math.log10(max(sizes, default=1))))}f"

    def __repr__(self) -> str:
        metric = self.task.metric
        direction = "higher" if metric.higher_is_better else "lower"
        parts = [f"{self.task.name}: test {metric.name} ({direction} is better), with 95% intervals over seeds"]
        for budget, runs in self.table.groupby("budget"):
            heading = f"Budget {budget:.12g}, update rule {runs['update'].iloc[0]}"
            parts += [f"{heading}\n{self._scores(runs)}", self._differences(runs), self._sources(runs)]
        if self.table["budget"].nunique() > 1 or self.target is not None:
            parts.append(self.labels_needed(self.target))
        return "\n\n".join(filter(None, [*parts, self._constant(), *self._remarks()]))

    @cached_property
    def constant(self) -> tuple[float, float] | None:
        """The worst and the mean test score of always giving the pool's best single answer, if it has one."""
        task = self.task
        if not isinstance(task, Task):  # Its model starts from zero, which is the best constant.
            starts = pd.DataFrame([result.curve[0] for result in self.results])
            return starts["worst"].mean(), starts["mean"].mean()
        known = task.pool.take_labels(np.arange(len(task.pool))[:: len(task.pool) // _MOST_KNOWN_LABELS + 1])
        outputs = task.objective.constant_outputs(known, task.test.take_labels(np.arange(len(task.test))))
        if outputs is None:
            return None
        return worst_and_mean(split_scores(task.objective, outputs, task.test, len(task.source_names)), task.metric)

    def _constant(self) -> str:
        if self.constant is None:
            return ""
        worst, mean = self.constant
        return (
            f"A constant answer scores {worst:{self._style}} on its worst source and {mean:{self._style}} on average."
        )

    def labels_needed(self, target: float | None = None) -> str:
        """What each agent has to spend to reach a worst-source score, from complete runs at each budget."""
        table = self.table
        if target is None:
            control = table[table["agent"] == (control_of(table) or table["agent"].iloc[0])]
            target = float(control.groupby("budget")["worst"].mean().iloc[-1])
        unit = "Labels" if (table["labels"] == table["spent"]).all() else "Budget"
        lines = [f"{unit} needed for a worst-source {self.task.metric.name} of {target:.4g}"]
        for agent, own in table.groupby("agent", sort=False):
            bound, amount = spending_to_reach(own, target, self.task.metric.sign)
            lines.append(f"  {agent}: {bound} {amount:,.0f}")
        return "\n".join(lines)

    def _differences(self, runs: pd.DataFrame) -> str:
        control = control_of(runs)
        if control is None or runs["agent"].nunique() == 1:
            return ""
        lines = [f"Paired difference from {control}"]
        columns = [name for name in ("worst", "mean", "regret") if name in runs]
        low, high = score_bounds(self.task.metric)  # Only a loss has a regret, so the two share bounds and sign.
        for agent in runs["agent"].unique():
            said = []
            for name in columns if agent != control else ():
                if gap := paired_difference(runs, agent, control, name):
                    shown = gap.within((low - high, high - low), f"+{self._style}")
                    said.append(f"{name} {shown} ({verdict(gap, self.task.metric.sign)})")
            if said:
                lines.append(f"  {agent}: {', '.join(said)}")
        return "\n".join(lines)

    def _scores(self, runs: pd.DataFrame) -> str:
        rows = {}
        for agent, own in runs.groupby("agent", sort=False):
            columns = [name for name in ["worst", "mean", "regret", "retrained_worst", "retrained_mean"] if name in own]
            rows[agent] = {name: self._interval(own[name]) for name in columns}
            rows[agent] |= {name: f"{own[name].mean():.6g}" for name in ["labels", "spent"]}
            rows[agent] |= {"seconds": f"{own['seconds'].mean():.1f}", "seeds": str(len(own))}
        return pd.DataFrame(rows).T.to_string()

    def _interval(self, scores: pd.Series) -> str:
        bounds = UNBOUNDED if scores.name == "regret" else score_bounds(self.task.metric)
        return interval(scores).within(bounds, self._style) if scores.notna().any() else ""

    def _sources(self, runs: pd.DataFrame) -> str:
        names = list(self.task.source_names)
        title = "Labels (and score) per source"
        if len(names) > _MOST_SOURCES_SHOWN:
            names.sort(key=lambda name: self.task.metric.sign * runs[f"score:{name}"].astype(float).mean())
            title += f"; all {len(names)} are in results.csv"
            names = names[:_MOST_SOURCES_SHOWN]

        def cell(own: pd.DataFrame, name: str) -> str:
            score = own[f"score:{name}"].astype(float).mean()
            shown = "unmeasured" if pd.isna(score) else format(score, self._style)
            return f"{own[f'labels:{name}'].mean():.0f} ({shown})"

        cells = {agent: [cell(own, name) for name in names] for agent, own in runs.groupby("agent", sort=False)}
        table = f"{title}\n{pd.DataFrame(cells, index=names).to_string()}"
        return "\n\n".join(filter(None, [table, estimates_text(runs, names, self._style)]))

    def _remarks(self) -> list[str]:
        remarks = []
        if unmeasured := [name for name, score in self.results[0].scores.items() if score is None]:
            remarks.append(f"Unmeasured, so left out of worst and mean: {', '.join(unmeasured)}.")
        if diverged := [f"{each.agent} at seed {each.seed}" for each in self.results if each.diverged]:
            remarks.append(f"The model diverged, and scores as badly as can be, for {', '.join(diverged)}.")
        free = {each.agent: each.extras["free_labels"] for each in self.results if "free_labels" in each.extras}
        remarks += [f"{name} also read {count} validation labels, free of charge." for name, count in free.items()]
        if self.task.sources_are_labels:
            remarks.append("The classes are the sources: choosing one reveals the label, which pool methods cannot do.")
        return remarks
