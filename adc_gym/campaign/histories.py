"""Each source's scores so far, from estimates or test items. They are kept, since the models behind them are not."""

from typing import Any

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_log import OWN_LOSS, objective_of
from adc_gym.estimates.intervals import Score

_GROWTH_BETWEEN_POINTS = 1.15

Point = dict[str, Any]  # The fields of `Score`, with `model_labels` and `origin`.


def as_point(score: Score | None, model_labels: int, origin: str) -> Point | None:
    return None if score is None else score._asdict() | {"model_labels": model_labels, "origin": origin}


def keep_scores(store: Store, setup: Setup, points: list[Point | None], estimates: list[Score | None]) -> None:
    """Lists are by source. `setup` is what the model was trained with, and `estimates` rest on no test label."""
    earlier = dict(enumerate(kept_scores(store, setup).get("histories", [])))
    measured = {
        "of": _subject(store, setup),
        "histories": [_extended(earlier.get(source, []), point) for source, point in enumerate(points)],
        "estimates": [score and score._asdict() for score in estimates],
    }
    store.set_fact("measured", measured)


def kept_scores(store: Store, setup: Setup) -> dict[str, Any]:
    """The `histories` and `estimates` by source. Empty if they were of another kind of model or metric."""
    kept = store.fact("measured")
    return kept if kept and kept["of"] == _subject(store, setup) else {}


def _subject(store: Store, setup: Setup) -> list[str | None]:
    if setup.model == "none" and store.fact("by losses"):
        return [setup.model, OWN_LOSS]
    return [setup.model, objective_of(setup).metric.name]


def _extended(history: list[Point], point: Point | None) -> list[Point]:
    """The new point replaces any that it hardly differs from, since those would only repeat its errors."""
    if point is None:
        return []
    kept = [old for old in history if old["model_labels"] < point["model_labels"] and old["origin"] == point["origin"]]
    if len(kept) > 1 and kept[-1]["model_labels"] < _GROWTH_BETWEEN_POINTS * kept[-2]["model_labels"]:
        kept.pop()
    return [*kept, point]
