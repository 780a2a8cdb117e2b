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


def column_kinds(table: Table, roles: Collection[str], given: Mapping[str, str]) -> dict[str, str]:
    """The kind of each column. Those in `roles` (source, split) are left out unless `given` names them."""
    for name, kind in given.items():
        table.column(name)
        require_choice("kind of column", kind, KINDS)
    # A fixed sample, in the table's order, is enough to tell a kind; all cells are checked when read.
    sample = table.rows(np.sort(np.random.default_rng(0).permutation(len(table))[:5000])).frame
    kinds = {
        name: given.get(name) or _guess(name, sample[name].dropna())
        for name in sample.columns
        if name in given or name not in roles
    }
    if images := [name for name, kind in kinds.items() if kind == "image"]:
        chosen = next((name for name in images if name in given), images[0])
        if others := [name for name, kind in given.items() if kind != "ignore" and name != chosen]:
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
    distinct = text.nunique()
    # Row numbers often follow the label, in a file sorted by class.
    if text.empty or (
        _ID_NAME.fullmatch(name) and distinct == len(text) and not text.str.contains(r"^-?\d*[.,]\d+$").any()
    ):
        return "ignore"
    if text.head(20).map(is_image_cell).any():
        return "image"
    # A few words among many different numbers are typing errors, which reading the column then reports.
    if share_of_numbers(cells.drop_duplicates()) > 0.8:
        return "numeric"
    if share_of_dates(text) > 0.8:
        return "date"
    varied = distinct > min(100, len(text) / 2)
    unspaced_script = text.str.contains("[\u0e00-\u0e7f\u3040-\u9fff]").mean() > 0.5
    spaces = text.str.count(" ").mean()
    if spaces >= 4 or (varied and (spaces >= 0.5 or unspaced_script)):
        return "text"
    return "ignore" if distinct == len(text) > 20 else "categorical"
