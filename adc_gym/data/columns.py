"""Deciding what kind of input each column is."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from adc_gym.data.cells import share_of_dates, share_of_numbers, to_text
from adc_gym.data.images import is_image_cell
from adc_gym.data.tables import Table
from adc_gym.errors import InputError, require_choice

KINDS = ("numeric", "categorical", "date", "text", "image", "ignore")
_ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|idx|index|uuid))|.*[a-z]I[dD]|Unnamed: \d+|__index_level_\d+__")
_UNSPACED_SCRIPT = "[\u0e00-\u0e7f\u3040-\u9fff]"  # Thai, Japanese and Chinese.
_ROWS_SAMPLED = 5000
_CELLS_CHECKED_FOR_IMAGES = 20
_MOSTLY = 0.8  # The share of numbers or dates above which a column is of that kind.
_MANY_VALUES = 100
_MOST_UNIQUE_CATEGORIES = 20  # A longer column in which no value repeats is ignored.
_SPACES_IN_SENTENCE = 4
_SPACES_IN_PHRASE = 0.5


def column_kinds(table: Table, roles: Collection[str], given: Mapping[str, str]) -> dict[str, str]:
    """The kind of each column. Those in `roles` (source, split) are left out unless `given` names them."""
    for name, kind in given.items():
        table.column(name)
        require_choice("kind of column", kind, KINDS)
    # A fixed sample, in the table's order, is enough to tell a kind; all cells are checked when read.
    sampled_rows = np.random.default_rng(0).permutation(len(table))[:_ROWS_SAMPLED]
    sample = table.rows(np.sort(sampled_rows)).frame
    kinds = {
        name: given.get(name) or _guess(name, sample[name].dropna())
        for name in sample.columns
        if name in given or name not in roles
    }
    images = [name for name, kind in kinds.items() if kind == "image"]
    if images:
        chosen = next((name for name in images if name in given), images[0])
        others = [name for name, kind in given.items() if kind != "ignore" and name != chosen]
        if others:
            raise InputError(f"the image column {chosen!r} cannot be combined with {others[0]!r}; ignore one")
        kinds = dict.fromkeys(kinds, "ignore") | {chosen: "image"}
    if set(kinds.values()) <= {"ignore"}:
        raise InputError(f"{table.name} has no column to learn from; name one, as in --columns NAME=text")
    return kinds


def _guess(name: str, cells: pd.Series) -> str:
    if cells.empty:
        return "ignore"
    if is_image_cell(cells.iloc[0]):
        return "image"
    if isinstance(cells.iloc[0], list | dict | bytes | np.ndarray):
        return "ignore"
    text = to_text(cells).dropna()
    if text.empty:
        return "ignore"
    num_distinct = text.nunique()
    all_distinct = num_distinct == len(text)
    # Row numbers often follow the label, in a file sorted by class.
    if _ID_NAME.fullmatch(name) and all_distinct:
        has_fractions = text.str.contains(r"^-?\d*[.,]\d+$").any()
        if not has_fractions:
            return "ignore"
    if text.head(_CELLS_CHECKED_FOR_IMAGES).map(is_image_cell).any():
        return "image"
    # A few words among many different numbers are typing errors, which reading the column then reports.
    if share_of_numbers(cells.drop_duplicates()) > _MOSTLY:
        return "numeric"
    if share_of_dates(text) > _MOSTLY:
        return "date"
    varied = num_distinct > min(_MANY_VALUES, len(text) / 2)
    unspaced_script = text.str.contains(_UNSPACED_SCRIPT).mean() > 0.5
    spaces = text.str.count(" ").mean()
    if spaces >= _SPACES_IN_SENTENCE:
        return "text"
    if varied and (spaces >= _SPACES_IN_PHRASE or unspaced_script):
        return "text"
    if all_distinct and len(text) > _MOST_UNIQUE_CATEGORIES:
        return "ignore"
    return "categorical"
