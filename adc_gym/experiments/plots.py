"""The figures of a comparison. They use no global pyplot state and need no display."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adc_gym.experiments.comparison import Comparison
from adc_gym.experiments.statistics import UNBOUNDED, interval, score_bounds

_STYLE = {
    "text.parse_math": False,  # Names are the user's text, dollar signs included.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 130,
}


@contextmanager
def figure(path: Path, columns: int = 1, size: tuple[float, float] = (6.4, 4.2)) -> Iterator[list[Axes]]:
    """Axes side by side, saved to `path` on leaving."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        canvas = Figure((size[0] * columns, size[1]), layout="constrained")
        yield list(canvas.subplots(1, columns, squeeze=False)[0])
        canvas.savefig(path)


def draw_band(
    axes: Axes, points: pd.DataFrame, along: str, x: str, y: str, label: str, bounds: tuple[float, float] = UNBOUNDED
) -> None:
    """The mean of `y` against the mean of `x` at each value of `along`, with its interval over seeds."""
    groups = points.replace([np.inf, -np.inf], np.nan).groupby(along)
    mean, margin = np.array([interval(group[y]) for _, group in groups]).T
    (line,) = axes.plot(groups[x].mean(), mean, marker="o", markersize=3, label=label)
    low, high = np.clip([mean - margin, mean + margin], *bounds)
    axes.fill_between(groups[x].mean(), low, high, color=line.get_color(), alpha=0.15, lw=0)


def plot_worst(comparison: Comparison, path: Path) -> None:
    """Over several budgets, a point is a complete run. At one budget, points follow the runs' progress."""
    table = comparison.table
    complete = table["budget"].nunique() > 1
    if complete:
        points = table
        along = "budget"
    else:
        curves = []
        for result in comparison.results:
            curves += [point | {"agent": result.agent} for point in result.curve]
        points = pd.DataFrame(curves)
        along = "step"
        # The last steps only train. Of the points at one spending, the latest is drawn.
        spent = points.groupby(["agent", "step"], as_index=False)["spent"].mean()
        points = points.merge(spent.drop_duplicates(["agent", "spent"], keep="last")[["agent", "step"]])
    with figure(path) as (axes,):
        for agent, own_points in points.groupby("agent", sort=False):
            draw_band(axes, own_points, along, "spent", "worst", str(agent), score_bounds(comparison.task.metric))
        unit = "labels" if (table["labels"] == table["spent"]).all() else "budget"
        axes.set_xlabel(f"{unit} spent" + (" (a complete run at each point)" if complete else " so far"))
        axes.set(ylabel=f"worst source's {comparison.task.metric.name}", title=comparison.task.name)
        axes.legend()


def draw_allocation(axes: Axes, comparison: Comparison) -> None:
    table = comparison.table
    names = comparison.task.source_names
    largest = table[table["budget"] == table["budget"].max()]
    counts = largest.groupby("agent", sort=False)[[f"labels:{name}" for name in names]].mean()
    group_width = 0.8
    bar_width = group_width / len(counts)
    centres = np.arange(len(names))
    for index, (agent, row) in enumerate(counts.iterrows()):
        axes.bar(centres - group_width / 2 + (index + 0.5) * bar_width, row, bar_width, label=agent)
    most_ticks = 40
    most_letters = 24
    every = int(np.ceil(len(names) / most_ticks))
    axes.set_xticks(centres[::every], [name[:most_letters] for name in names[::every]], rotation=45, ha="right")
    axes.set(ylabel="labels bought", title=comparison.task.name)
    axes.legend()


def save_plots(comparison: Comparison, folder: Path) -> None:
    plot_worst(comparison, folder / "worst.png")
    with figure(folder / "allocation.png") as (axes,):
        draw_allocation(axes, comparison)
