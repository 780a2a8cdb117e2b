"""Whole numbers that tell the time. Evenly spaced ones look like a counter, but they are inputs."""

import re

import numpy as np
import pandas as pd

_YEARS = (1800, 2100)
_YEAR_NAME = re.compile(r"(?i)year|yr|season|jahr|ann[eéo]|año|年")
_TIME_WORD = re.compile(
    r"(date)?(time|date)(stamp)?s?|t|ts|dt|at|epoch|unix|utc|elapsed|(milli|micro|nano)?sec(ond)?s?|millis|ms"
    r"|(minute|hour|day|week|month)s?|zeit|datum|fecha|hora|heure"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_UNIX_SECONDS = (315_532_800, 2_208_988_800)  # From 1980 to 2040.
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_DATES_CHECKED = 5000
_FORMS_BY_DIGITS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def are_times(numbers: np.ndarray, name: str) -> bool:
    """Whether the column `name` holds years, dates like 20240131, Unix times, or times by its name."""
    return _are_years(numbers, name) or _are_dates(numbers) or _are_unix_times(numbers) or _are_named(numbers, name)


def _are_years(numbers: np.ndarray, name: str) -> bool:
    """Ids from 2001 look the same, so years must come round again or be named as such."""
    is_in_range = _YEARS[0] <= numbers.min() and numbers.max() <= _YEARS[1]
    return is_in_range and (_come_round(numbers) or bool(_YEAR_NAME.search(name)))


def _are_dates(numbers: np.ndarray) -> bool:
    """Ids such as 20240101 soon run past the end of a month."""
    form = _FORMS_BY_DIGITS.get(len(f"{numbers.min():.0f}"))
    if form is None or len(f"{numbers.max():.0f}") != len(f"{numbers.min():.0f}"):
        return False
    sample = numbers[:: len(numbers) // _DATES_CHECKED + 1].astype(np.int64)
    dates = pd.to_datetime(pd.Series(sample.astype(str)), format=form, errors="coerce")
    return bool(dates.dt.year.between(*_YEARS).all())


def _are_unix_times(numbers: np.ndarray) -> bool:
    """Ids can be as large, but they go up by one."""
    earliest, latest = _UNIX_SECONDS
    is_in_range = any(earliest * unit <= numbers.min() and numbers.max() <= latest * unit for unit in _UNITS_PER_SECOND)
    return is_in_range and not _go_up_by_one(numbers)


def _are_named(numbers: np.ndarray, name: str) -> bool:
    """The name is believed unless the column is simply the row's number, from 0 or 1."""
    if not any(_TIME_WORD.fullmatch(word.lower()) for word in _WORD.findall(name)):
        return False
    are_row_numbers = numbers.min() in (0, 1) and _go_up_by_one(numbers)
    return not are_row_numbers or _come_round(numbers)


def _go_up_by_one(numbers: np.ndarray) -> bool:
    return bool((np.diff(np.unique(numbers)) == 1).any())


def _come_round(numbers: np.ndarray) -> bool:
    return 2 * len(np.unique(numbers)) <= len(numbers)
