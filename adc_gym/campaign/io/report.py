"""The status as one HTML file, without scripts or outside links."""

from html import escape
from typing import Any, NamedTuple

from adc_gym.campaign.status import Status, evidence_text, score_text

MARK = "<!doctype html>\n<!-- adc-gym report -->"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% } th { text-align: left; color: #556 }
td, th { padding: .5rem .7rem; border-bottom: 1px solid #dde; overflow-wrap: break-word } small { color: #556 }
.bar { display: flex; height: .8rem; min-width: 8rem; background: #eceff4 } b.flag { color: #b3261e }
.spent { background: #2563a8 } .pending { background: #9cc0e8 }
"""
_WIDTH = 220
_HEIGHT = 64
_MARGIN = 5


class _Axes(NamedTuple):
    """What all the charts span."""

    lowest: float
    highest: float
    most_labels: int


def render(name: str, status: Status) -> str:
    points = [point for source in status.sources for point in source["history"] if point["score"] is not None]
    values = [point[end] for point in points for end in ("score", "low", "high") if point[end] is not None] or [0]
    last = max([point["model_labels"] for point in points], default=0)
    axes = _Axes(min(values), max(values), most_labels=last)
    most = max(source["spent"] + source["pending"] for source in status.sources)
    rows = "\n".join(_row(source, status, axes, most) for source in status.sources)
    direction = "higher" if status.higher_is_better else "lower"
    return f"""{MARK}
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(name)}</title><style>{_STYLE}</style>
<h1>Labelling: {escape(name)}</h1>
<p>Of a budget of {status.budget:,}, <b>{status.spent:,}</b> is spent on {status.labels:,} labels,
<b>{status.pending:,}</b> is out for labelling and <b>{status.left:,}</b> is left.</p>
{_bar(status.spent, status.pending, status.budget)}
<h2>Sources</h2>
<table><tr><th>Source<th>Spending<th>First estimate<th>Latest {escape(status.metric)}<th>Progress</tr>
{rows}
</table>
<p><small>Scores come with 90% intervals; {direction} is better. All progress charts run from 0 to {last:,} labels
and from {axes.lowest:.3g} to {axes.highest:.3g}.</small></p>
{"".join(f"<p>{escape(note)}</p>" for note in status.notes)}
</html>
"""


def _row(source: dict[str, Any], status: Status, axes: _Axes, most: float) -> str:
    flags = []
    if source["source"] == status.worst:
        flags.append("worst")
    if source["noisy"]:
        flags.append("noisy labels")
    first = source["history"][0] if source["history"] else source
    money = f"<small>{source['spent']:,} spent, {source['pending']:,} out</small>"
    cells = [
        f'{escape(source["source"])}<br><b class="flag">{", ".join(flags)}</b>',
        f"{_bar(source['spent'], source['pending'], most)}{money}",
        _score_cell(first),
        _score_cell(source),
        _chart([point for point in source["history"] if point["score"] is not None], axes),
    ]
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _score_cell(point: dict[str, Any]) -> str:
    return f"{score_text(point)}<br><small>{evidence_text(point)}</small>"


def _bar(spent: float, pending: float, whole: float) -> str:
    parts = {"spent": spent, "pending": pending}
    spans = "".join(
        f'<span class="{name}" style="width:{part / (whole or 1):.1%}"></span>' for name, part in parts.items()
    )
    return f'<div class="bar">{spans}</div>'


def _chart(points: list[dict[str, Any]], axes: _Axes) -> str:
    def at(point: dict[str, Any], end: str) -> str:
        x = _MARGIN + (_WIDTH - 2 * _MARGIN) * point["model_labels"] / (axes.most_labels or 1)
        y = _MARGIN + (_HEIGHT - 2 * _MARGIN) * (axes.highest - point[end]) / (axes.highest - axes.lowest or 1)
        return f"{x:.1f},{y:.1f}"

    intervals = " ".join(f"M{at(point, 'low')} L{at(point, 'high')}" for point in points if point["low"] is not None)
    line = " ".join(at(point, "score") for point in points)
    dots = " ".join(f"M{at(point, 'score')} h0" for point in points)
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#2563a8" stroke-linecap="round" role="img" '
        f'aria-label="Score against labels"><path d="{intervals}" stroke="#9cc0e8" stroke-width="3"/>'
        f'<polyline points="{line}"/><path d="{dots}" stroke-width="6"/></svg>'
    )
