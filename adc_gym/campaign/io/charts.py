"""The report's small SVG charts. They hold numbers only, never a user's text."""

from typing import Any, NamedTuple

from adc_gym.campaign.status import Status
from adc_gym.campaign.summary import number_text

_WIDTH = 220
_HEIGHT = 56
_MARGIN = 6
_BAR_HEIGHT = 20
_INK = "#2563a8"
_PALE = "#9cc0e8"
_TARGET = 'stroke="#b3261e" stroke-dasharray="3 3"'


class Axis(NamedTuple):
    """The values at its two ends."""

    first: float
    last: float

    def place(self, value: float, length: int) -> float:
        return round(_MARGIN + (length - 2 * _MARGIN) * (value - self.first) / (self.last - self.first or 1), 1)

    def __str__(self) -> str:
        return f"{number_text(self.first, like=self.last)} to {number_text(self.last, like=self.last)}"


class Charts:
    """All the sources' charts of one kind share their axes, so that they can be compared."""

    def __init__(self, status: Status) -> None:
        points = [point for source in status.sources for point in source["history"]]
        self._target = status.target
        self.scores_now = self._spanning(status.sources)
        self.all_scores = self._spanning(points)
        self.labels = Axis(0, max([point["model_labels"] for point in points], default=0))

    def interval(self, source: dict[str, Any]) -> str:
        """A dot for the score, on a bar for its interval."""
        if source["score"] is None:
            return ""

        def at(value: float) -> float:
            return self.scores_now.place(value, _WIDTH)

        middle = _BAR_HEIGHT / 2
        shapes = [f'<path d="M0,{middle} H{_WIDTH}" stroke="#e3e7ee"/>']
        if source["low"] is not None:
            bar = f"M{at(source['low'])},{middle} H{at(source['high'])}"
            shapes.append(f'<path d="{bar}" stroke="{_PALE}" stroke-width="8"/>')
        shapes.append(f'<path d="M{at(source["score"])},{middle} h0" stroke-width="10"/>')
        if self._target is not None:
            shapes.append(f'<path d="M{at(self._target)},0 V{_BAR_HEIGHT}" {_TARGET}/>')
        return _svg(_BAR_HEIGHT, "The score and its range", shapes)

    def progress(self, source: dict[str, Any]) -> str:
        """The score against the campaign's labels."""
        points = source["history"]
        if not points:
            return ""

        def height(value: float) -> float:
            return round(_HEIGHT - self.all_scores.place(value, _HEIGHT), 1)

        def at(point: dict[str, Any], end: str) -> str:
            return f"{self.labels.place(point['model_labels'], _WIDTH)},{height(point[end])}"

        bars = " ".join(f"M{at(point, 'low')} L{at(point, 'high')}" for point in points if point["low"] is not None)
        line = " ".join(at(point, "score") for point in points)
        dots = " ".join(f"M{at(point, 'score')} h0" for point in points)
        shapes = [
            f'<path d="{bars}" stroke="{_PALE}" stroke-width="3"/>',
            f'<polyline points="{line}"/>',
            f'<path d="{dots}" stroke-width="6"/>',
        ]
        if self._target is not None:
            shapes.append(f'<path d="M0,{height(self._target)} H{_WIDTH}" {_TARGET}/>')
        return _svg(_HEIGHT, "The score as the labels grew", shapes)

    def _spanning(self, points: list[dict[str, Any]]) -> Axis:
        values = [point[end] for point in points for end in ("score", "low", "high")]
        known = [value for value in [*values, self._target] if value is not None] or [0]
        return Axis(min(known), max(known))


def _svg(height: int, title: str, shapes: list[str]) -> str:
    return (
        f'<svg width="{_WIDTH}" height="{height}" fill="none" stroke="{_INK}" stroke-linecap="round" role="img" '
        f'aria-label="{title}">{"".join(shapes)}</svg>'
    )
