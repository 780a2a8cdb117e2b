"""Columns that would give the label away: counters, which follow it in a sorted file, and restatements of it."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from adc_gym.data.cells import plain_numbers, to_codes, to_text
from adc_gym.data.tables import Table, listed
from adc_gym.data.times import are_times

_FIRST_ROWS = 5000
_LEAST_COUNTED = 10
_MOSTLY = 0.9
_STEPS_PER_REPEAT = 15  # Measured values repeat about half as often as they differ by one step.
_LEAST_RUN = 32  # Hours and days of the month also count up and start again.
_MOST_RESTARTS = 10
_ODDS_AGAINST_CHANCE = 1000
_FEW_SURPRISES = 0.1  # The share of the label's variation that a column leaves, if it nearly gives the label away.
_CLOSE_CORRELATION = 0.995
_EXACT_CORRELATION = 1 - 1e-6


def is_counter(column: pd.Series, sample: pd.Series) -> bool:
    """Whether the cells number the rows, in any order and perhaps with gaps. `sample` has some of them."""
    sampled = _whole_numbers(sample)
    if len(sampled) < _LEAST_COUNTED:
        return False
    counts_up = _counts_up(_whole_numbers(column.iloc[:_FIRST_ROWS]))
    if not counts_up and len(np.unique(sampled)) < _MOSTLY * len(sampled):
        return False
    numbers = _whole_numbers(column)
    if not counts_up and not _are_evenly_spaced(numbers):
        return False
    return not are_times(numbers if len(numbers) else sampled, str(column.name))


def _are_evenly_spaced(numbers: np.ndarray) -> bool:
    """Once they are sorted."""
    gaps = np.diff(np.sort(numbers))
    num_repeats = np.count_nonzero(gaps == 0)
    num_steps = np.unique(gaps[gaps > 0], return_counts=True)[1].max(initial=0)
    return bool(num_steps >= min(_STEPS_PER_REPEAT * (num_repeats + 1), _MOSTLY * max(len(gaps), 1)))


def _counts_up(numbers: np.ndarray) -> bool:
    """In the table's order, perhaps from the start again in each source or class."""
    if len(np.unique(numbers)) < max(_LEAST_RUN, len(numbers) / _MOST_RESTARTS):
        return False
    return bool((np.diff(numbers) == 1).mean() >= _MOSTLY)


def _whole_numbers(cells: pd.Series) -> np.ndarray:
    """Of cells such as 17, 17.0 or `item 17`. Empty if there are others."""
    numbers = plain_numbers(cells)
    if numbers is None:
        text = to_text(cells).dropna()
        is_numbered = text.head(_LEAST_COUNTED).str.fullmatch(r"\S+ ?\d+").all()
        if is_numbered and text.str.replace(r"\d+$", "", regex=True).nunique() == 1:
            numbers = plain_numbers(text.str.replace(r"^.*\D", "", regex=True))
    if numbers is None:
        return np.zeros(0)
    known = numbers[np.isfinite(numbers)]
    return known[:0] if (known % 1).any() else known


def without_restatements(
    sample: Table, kinds: Mapping[str, str], labels: np.ndarray, given: Collection[str], notes: list[str]
) -> dict[str, str]:
    """The kinds with `ignore` for each column that is the label in other words, unless it is `given` or the only one.

    Args:
        sample: Labelled rows, in random order.
        labels: Theirs: class codes, or floats for regression.
    """
    inputs = [name for name, kind in kinds.items() if kind != "ignore"]
    compare = _compare_numbers if labels.dtype.kind == "f" else _compare_classes
    restating = []
    close = []
    for name in inputs if labels.ndim == 1 else []:
        if kinds[name] not in ("numeric", "categorical", "text"):
            continue
        values = _values(sample.column(name), kinds[name])
        known = ~np.isnan(values)
        is_same, is_close = compare(values[known], labels[known], len(inputs)) if known.any() else (False, False)
        if is_same and name not in given and known.mean() > 0.5:
            restating.append(name)
        elif is_close:
            close.append(name)
    if restating == inputs:
        close = restating
        restating = []
    if restating:
        notes.append(f"Left out for restating the label: {listed(restating)}; name one in --columns to keep it")
    if close:
        notes.append(
            f"Nearly giving the label away: {listed(close)}. If one is unknown before labelling, "
            f"pass --columns '{close[0]}=ignore'"
        )
    return dict(kinds) | dict.fromkeys(restating, "ignore")


def _values(cells: pd.Series, kind: str) -> np.ndarray:
    """Numbers, or else codes in random order. NaN where the cell is missing."""
    numbers = plain_numbers(cells) if kind == "numeric" else None
    if numbers is not None:
        return numbers
    codes, names = to_codes(cells)
    return np.append(np.random.default_rng(0).permutation(len(names)), np.nan)[codes]


def _compare_classes(values: np.ndarray, labels: np.ndarray, num_columns: int) -> tuple[bool, bool]:
    """Whether values and classes pair off one to one, and whether rows of like value nearly always share a class."""
    counts = np.unique(labels, return_counts=True)[1]
    shares = counts / len(labels)
    information = -(counts * np.log(shares)).sum() - len(counts) * np.log(len(counts))
    if information < np.log(_ODDS_AGAINST_CHANCE * num_columns):
        return False, False  # Among so few labels, some column may match them by chance.
    order = np.argsort(values, kind="stable")
    num_surprises = np.count_nonzero(np.diff(labels[order])) - (len(counts) - 1)
    by_chance = len(labels) * (1 - np.square(shares).sum())
    is_same = num_surprises == 0 and len(np.unique(values)) == len(counts)
    return is_same, bool(num_surprises < _FEW_SURPRISES * by_chance)


def _compare_numbers(values: np.ndarray, labels: np.ndarray, num_columns: int) -> tuple[bool, bool]:
    """Whether the values order the rows exactly as the labels do, and whether they nearly do."""
    if min(len(np.unique(values)), len(np.unique(labels))) < 2 or len(labels) < _LEAST_COUNTED + np.log(num_columns):
        return False, False
    correlation = abs(np.corrcoef(pd.Series(values).rank(), pd.Series(labels).rank())[0, 1])
    return bool(correlation > _EXACT_CORRELATION), bool(correlation > _CLOSE_CORRELATION)
