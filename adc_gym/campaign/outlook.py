"""What the target will take, and whether to go on labelling. It reads the sources' entries in the status."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from adc_gym.data.tables import listed
from adc_gym.estimates.forecast import Curve, Shortfall, fit_curves
from adc_gym.money import UNIT, to_amount

Source = dict[str, Any]

_QUANTILES = {"estimate": 0.5, "low": 0.05, "high": 0.95}
_LEAST_LABELS = 10  # A source with fewer is forecast from this many, and cannot yet end a campaign.
_LEAST_LABELS_TO_STOP = 50
_USEFUL_SHARE = 0.5  # Of the unlabelled items. Once a picker has taken the best half, the rest adds little.
_LARGER_POOL = 4  # A target that a pool this many times as large would reach is limited by the pool.
_WORTHWHILE_POINTS = 0.01  # What twice the labels must gain, for scores between 0 and 1...
_WORTHWHILE_SHARE = 0.05  # ...and for any score, as a share of its shortfall.
_LEAST_POINTS = 3  # Of a history that may show labels no longer to pay.
_LEAST_GROWTH = 2


class Advice(NamedTuple):
    advice: str
    reason: str


@dataclass(frozen=True)
class Outlook:
    """The forecasts for a campaign.

    Attributes:
        sources: With their scores, histories and counts.
        agreements: Each source's entry in the agreement between labellers.
        picks: Whether items are picked, and not drawn at random.
        has_one_class: Whether all labels so far are of one class.
    """

    sources: list[Source]
    agreements: list[dict[str, Any]]
    target: float | None
    higher_is_better: bool
    num_classes: int
    picks: bool
    has_one_class: bool = False

    def needs(self, number: int) -> dict[str, Any]:
        """The fields that a target adds to a source's entry."""
        source = self.sources[number]
        state = "unknown"
        labels: dict[str, int | None] = dict.fromkeys(_QUANTILES)
        limit = None
        if source["score"] is not None:
            needed = self._labels_needed(number)
            useful = self._unlabelled(source) * (_USEFUL_SHARE if self.picks else 1)
            if needed["estimate"] <= useful:
                state = "met" if self._has_met(source) else "reachable"
                labels = {end: math.ceil(count) if count <= useful else None for end, count in needed.items()}
            elif not self._is_thin(source):
                state = "out of reach"
                limit = self._limit(number, needed["estimate"])
        price = round(source["price"] * UNIT)
        costs = {end: None if count is None else to_amount(count * price) for end, count in labels.items()}
        return {"outlook": state, "labels_to_target": labels, "cost_to_target": costs, "limit": limit}

    def advise(self) -> Advice:
        if not any(map(self._unlabelled, self.sources)):
            return Advice("stop", "No items are left to label.")
        measured = [number for number, source in enumerate(self.sources) if source["score"] is not None]
        thin = [source["source"] for source in self.sources if self._is_thin(source)]
        if thin or not measured:
            names = f": {listed(thin)}" if 0 < len(thin) < len(self.sources) else ""
            return Advice("continue", f"Too few labels are back to judge every source{names}.")
        if sum(source["labels"] for source in self.sources) < _LEAST_LABELS_TO_STOP:
            return Advice("continue", "Too few labels are back to rule out a rare class or a lucky start.")
        if self.has_one_class:
            return Advice("continue", "All labels so far are of one class, so the model cannot tell classes apart yet.")
        if self.target is not None:
            states = {number: self.needs(number)["outlook"] for number in measured}
            reachable = self._names_in(states, "reachable")
            beyond = self._names_in(states, "out of reach")
            if reachable:
                remark = beyond and f" It seems out of reach for {beyond}."
                return Advice("continue", f"More labels should bring {reachable} to the target.{remark}")
            if set(states.values()) == {"met"}:
                return Advice("stop", "Every source has reached the target.")
        worst = max(measured, key=lambda number: self._shortfall(self.sources[number]["score"]))
        advice, reason = self._by_gain(worst)
        return Advice(advice, reason if self.target is None else f"The target is out of reach. {reason}")

    @cached_property
    def _curves(self) -> list[Curve | None]:
        histories = [[self._as_shortfall(point) for point in source["history"]] for source in self.sources]
        return fit_curves(histories, self.num_classes)

    def _curve(self, number: int) -> Curve:
        curve = self._curves[number]
        assert curve is not None, "a source with a score has a history"
        return curve

    def _names_in(self, states: dict[int, str], wanted: str) -> str:
        return listed([self.sources[number]["source"] for number, state in states.items() if state == wanted])

    def _by_gain(self, number: int) -> Advice:
        """A curve counts as flat only once it has been watched for a while."""
        source = self.sources[number]
        share = self._curve(number).gain(2)
        gain = share * self._shortfall(source["score"])
        is_small = share < _WORTHWHILE_SHARE or (self.higher_is_better and gain < _WORTHWHILE_POINTS)
        history = source["history"]
        is_watched = (
            len(history) >= _LEAST_POINTS and history[-1]["model_labels"] >= _LEAST_GROWTH * history[0]["model_labels"]
        )
        amount = f"{gain:.3f}" if self.higher_is_better else f"{share:.0%}"
        forecast = f"twice as many would improve the worst source, {source['source']}, by about {amount}"
        if not is_small:
            return Advice("continue", f"More labels still pay: {forecast}.")
        if is_watched:
            return Advice("stop", f"More labels no longer pay: {forecast}.")
        return Advice("continue", f"It is too early to be sure that labels no longer pay, though {forecast}.")

    def _labels_needed(self, number: int) -> dict[str, float]:
        """If all sources keep growing alike. The scored model may have had fewer labels than there are now."""
        assert self.target is not None
        source = self.sources[number]
        growths = self._curve(number).growth_to(self._shortfall(self.target), list(_QUANTILES.values()))
        share_learnt = min(source["model_labels"] / max(sum(each["labels"] for each in self.sources), 1), 1)
        now = max(source["labels"], _LEAST_LABELS)
        needed = dict(zip(_QUANTILES, (now * (growths * (share_learnt or 1) - 1)).clip(min=0).tolist(), strict=True))
        if self._has_met(source):
            return needed | {"estimate": 0, "low": 0}
        return needed | {end: max(needed[end], 1) for end in ("estimate", "high")}

    def _limit(self, number: int, needed: float) -> str:
        """`labels` if they look random or are disputed more than the target allows, or else `pool` or `model`."""
        assert self.target is not None
        source = self.sources[number]
        agreement = self.agreements[number]
        distance = agreement["difference"] or (0 if agreement["agreement"] is None else 1 - agreement["agreement"])
        disputed = distance * agreement["compared"] / max(source["labels"], 1)
        if source["noisy"] or disputed > self._shortfall(self.target):
            return "labels"
        return "pool" if needed <= _LARGER_POOL * (source["labels"] + self._unlabelled(source)) else "model"

    def _has_met(self, source: Source) -> bool:
        return self.target is not None and self._shortfall(source["score"]) <= self._shortfall(self.target)

    def _is_thin(self, source: Source) -> bool:
        """Whether a few more labels of its own could yet change the verdict on it."""
        return self._unlabelled(source) > 0 and max(source["labels"], source["items"] or 0) < _LEAST_LABELS

    def _shortfall(self, score: float) -> float:
        return 1 - score if self.higher_is_better else score

    def _as_shortfall(self, point: dict[str, Any]) -> Shortfall:
        value = self._shortfall(point["score"])
        if point["low"] is None:
            return Shortfall(point["model_labels"], value, None, None)
        low, high = sorted([self._shortfall(point["low"]), self._shortfall(point["high"])])
        return Shortfall(point["model_labels"], value, low, high)

    @staticmethod
    def _unlabelled(source: Source) -> int:
        """Those that are out for labelling included."""
        return source["unlabelled"] + source["out"]
