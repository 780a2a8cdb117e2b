"""Deciding what kind of input each column is."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from adc_gym.data.cells import plain_numbers, share_of_dates, share_of_numbers, to_text
from adc_gym.data.giveaways import is_counter
from adc_gym.data.images import is_image_cell
from adc_gym.data.tables import Table
from adc_gym.data.tokens import with_emoji_named
from adc_gym.data.vectors import are_embeddings, is_vector_cell
from adc_gym.errors import InputError, require_choice

KINDS = ("numeric", "categorical", "date", "text", "embedding", "image", "ignore")
_ID_NAME = re.compile(r"(?i:(.*[_ .-])?(id|idx|index|uuid))|.*[a-z]I[dD]|Unnamed: \d+|__index_level_\d+__")
_UNSPACED_SCRIPT = "[\u0e00-\u0e7f\u3040-\u9fff]"  # Thai, Japanese and Chinese.
_ROWS_SAMPLED = 5000
_CELLS_CHECKED_FOR_IMAGES = 20
_MOSTLY = 0.8  # The share of numbers or dates above which a column is of that kind.
_DISTINCT_IDS = 0.9  # The share of different values in a column of ids.
_MANY_VALUES = 100
_MOST_UNIQUE_CATEGORIES = 20  # A longer column in which no value repeats is ignored.
_SPACES_IN_SENTENCE = 4
_SPACES_IN_PHRASE = 0.5


def sampled_rows(num_rows: int) -> np.ndarray:
    """A fixed sample, in random order. It is enough to tell a kind; all cells are checked when read."""
    return np.random.default_rng(0).choice(num_rows, min(num_rows, _ROWS_SAMPLED), replace=False)


def column_kinds(table: Table, roles: Collection[str], given: Mapping[str, str]) -> dict[str, str]:
    """The kind of each column. Those in `roles` (source, split) are left out unless `given` names them."""
    for name, kind in given.items():
        table.column(name)
        require_choice("kind of column", kind, KINDS)
    given = {own: given[name] for own, name in table.namesakes.items() if name in given} | dict(given)
    sample = table.rows(np.sort(sampled_rows(len(table)))).frame
    kinds = {}
    for name, cells in sample.items():
        if name in given:
            holds_lists = given[name] == "numeric" and is_vector_cell(next(iter(cells.dropna()), None))
            kinds[name] = "embedding" if holds_lists else given[name]
        elif name not in roles:
            kind = _guess(name, cells)
            counts = kind in ("numeric", "categorical", "text") and is_counter(table.column(name), cells)
            kinds[name] = "ignore" if counts else kind
    images = [name for name, kind in kinds.items() if kind == "image"]
    if images:
        chosen = next((name for name in images if name in given), images[0])
        others = [name for name, kind in given.items() if kind != "ignore" and name != chosen]
        if others:
            raise InputError(f"the image column {chosen!r} cannot be combined with {others[0]!r}; ignore one")
        kinds = dict.fromkeys(kinds, "ignore") | {chosen: "image"}
    if set(kinds.values()) <= {"ignore"}:
        raise InputError(
            f"{table.name} has no column to learn from, since ids and counters are none; "
            "name one, as in --columns NAME=text"
        )
    return kinds


def _guess(name: str, cells: pd.Series) -> str:
    cells = cells.dropna()
    if cells.empty:
        return "ignore"
    if is_image_cell(cells.iloc[0]):
        return "image"
    if isinstance(cells.iloc[0], list | tuple | dict | np.ndarray):
        return "embedding" if are_embeddings(cells) else "ignore"
    is_named_as_id = _ID_NAME.fullmatch(name)
    numbers = plain_numbers(cells)
    if numbers is not None and np.isfinite(numbers).any() and not is_named_as_id:
        return "numeric"
    text = to_text(cells).dropna()
    if text.empty:
        return "ignore"
    num_distinct = text.nunique()
    all_distinct = num_distinct == len(text)
    if is_vector_cell(text.iloc[0]) and are_embeddings(text):
        return "embedding"
    if is_named_as_id and num_distinct >= _DISTINCT_IDS * len(text):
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
    text = with_emoji_named(text)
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
