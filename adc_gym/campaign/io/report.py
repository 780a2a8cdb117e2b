"""The status as one HTML file, without scripts or outside links."""

from html import escape
from typing import Any

from adc_gym.campaign.status import Status, evidence_text, score_text

MARK = "<!doctype html>\n<!-- adc-gym report -->"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% } th { text-align: left; color: #556 }
td, th { padding: .5rem .7rem; border-bottom: 1px solid #dde; overflow-wrap: break-word } small { color: #556 }
.bar { display: flex; height: .8rem; min-width: 8rem; background: #eceff4 } b.flag { color: #b3261e }
.spent { background: #2563a8 } .pending { background: #9cc0e8 }
"""
_WIDTH, _HEIGHT, _MARGIN = 220, 64, 5


def render(name: str, status: Status) -> str:
    points = [point for source in status.sources for point in source["history"] if point["score"] is not None]
    values = [point[end] for point in points for end in ("score", "low", "high") if point[end] is not None] or [0]
    scale = min(values), max(values), max([point["model_labels"] for point in points], default=0)
    most = max(source["spent"] + source["pending"] for source in status.sources)
    rows = "\n".join(_row(source, status, scale, most) for source in status.sources)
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
<p><small>Scores come with 90% intervals; {direction} is better. All progress charts run from 0 to {scale[2]:,} labels
and from {scale[0]:.3g} to {scale[1]:.3g}.</small></p>
{"".join(f"<p>{escape(note)}</p>" for note in status.notes)}
</html>
"""


def _row(source: dict[str, Any], status: Status, scale: tuple[float, float, int], most: float) -> str:
    flags = ["worst"] * (source["source"] == status.worst) + ["noisy labels"] * source["noisy"]
    money = f"<small>{source['spent']:,} spent, {source['pending']:,} out</small>"
    cells = [
        f'{escape(source["source"])}<br><b class="flag">{", ".join(flags)}</b>',
        f"{_bar(source['spent'], source['pending'], most)}{money}",
        *(
            f"{score_text(each)}<br><small>{evidence_text(each)}</small>"
            for each in ([*source["history"], source][0], source)
        ),
        _chart([point for point in source["history"] if point["score"] is not None], *scale),
    ]
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _bar(spent: float, pending: float, whole: float) -> str:
    parts = {"spent": spent, "pending": pending}
    spans = "".join(
        f'<span class="{name}" style="width:{part / (whole or 1):.1%}"></span>' for name, part in parts.items()
    )
    return f'<div class="bar">{spans}</div>'


def _chart(points: list[dict[str, Any]], low: float, high: float, last: int) -> str:
    def at(point: dict[str, Any], end: str) -> str:
        x = _MARGIN + (_WIDTH - 2 * _MARGIN) * point["model_labels"] / (last or 1)
        return f"{x:.1f},{_MARGIN + (_HEIGHT - 2 * _MARGIN) * (high - point[end]) / (high - low or 1):.1f}"

    intervals = " ".join(f"M{at(point, 'low')} L{at(point, 'high')}" for point in points if point["low"] is not None)
    line = " ".join(at(point, "score") for point in points)
    dots = " ".join(f"M{at(point, 'score')} h0" for point in points)
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#2563a8" stroke-linecap="round" role="img" '
        f'aria-label="Score against labels"><path d="{intervals}" stroke="#9cc0e8" stroke-width="3"/>'
        f'<polyline points="{line}"/><path d="{dots}" stroke-width="6"/></svg>'
    )
