"""What a table of runs says about the agents: paired differences, and labels needed for a score."""

import math

import numpy as np
import pandas as pd

from adc_gym.experiments.statistics import Interval, interval

CONTROLS = ("equal", "random")  # The first of these that ran is what the others are set against.


def control_of(runs: pd.DataFrame) -> str | None:
    return next((name for name in CONTROLS if (runs["agent"] == name).any()), None)


def paired_difference(runs: pd.DataFrame, agent: str, control: str, column: str = "worst") -> Interval | None:
    """`agent` less `control` over the seeds that both finished, for runs at one budget."""
    scores = runs.pivot(index="seed", columns="agent", values=column)[[agent, control]].dropna()
    return interval(scores[agent] - scores[control]) if len(scores) else None


def verdict(difference: Interval, sign: int) -> str:
    if not math.isfinite(difference.mean):
        return "a model diverged"
    if math.isnan(difference.margin):
        return "one seed cannot tell this from noise"
    if abs(difference.mean) <= difference.margin:
        return "within noise"
    return "better" if sign * difference.mean > 0 else "worse"


def spending_to_reach(runs: pd.DataFrame, target: float, sign: int) -> tuple[str, float]:
    """What one agent must spend for its mean worst-source score to reach `target`.

    It is interpolated on a log scale between the first budget that reaches the target and the one before.

    Returns:
        `about`, `at most` (the smallest budget reaches it) or `more than` (none does), and the amount.
    """
    means = runs.groupby("budget")[["spent", "worst"]].mean()
    spent = means["spent"].to_numpy()
    scores = sign * means["worst"].to_numpy()
    reached = np.flatnonzero(scores >= sign * target - 1e-12)
    if not len(reached):
        return "more than", float(spent[-1])
    if reached[0] == 0:
        return "at most", float(spent[0])
    pair = slice(reached[0] - 1, reached[0] + 1)
    return "about", float(np.exp(np.interp(sign * target, np.nan_to_num(scores[pair]), np.log(spent[pair]))))
