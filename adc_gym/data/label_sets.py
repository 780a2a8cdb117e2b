"""Labels that are lists of classes: as Python lists, as a table's cells, or as rows of 0 and 1."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adc_gym.data.cells import to_codes, to_text
from adc_gym.errors import InputError

MULTI_LABEL = "multi-label"
SEPARATORS = "|;,"
_MOST_PAIRS = 2**31  # Of an item and a class.
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple | set | frozenset | np.ndarray)


def holds_lists(column: pd.Series) -> bool:
    is_nested = isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_nested(column.dtype.pyarrow_dtype)
    return (is_nested or column.dtype == object) and any(map(is_list, column))


def lists_as_text(column: pd.Series, names: Sequence[str] = ()) -> pd.Series:
    """A column's lists as JSON, which is how a text file holds them. With `names`, their entries index those."""
    if not holds_lists(column):
        return column
    cells = [list_text([names[code] for code in cell] if names else cell) if is_list(cell) else cell for cell in column]
    return pd.Series(cells, column.index, object)


def list_text(names: Iterable[Any]) -> str:
    return json.dumps([each.item() if isinstance(each, np.generic) else each for each in names], ensure_ascii=False)


def split_cell(text: str, separator: str) -> list[str]:
    """The names in a list as JSON, Python or NumPy writes it, or else those between the separators."""
    if not _is_bracketed(text):
        return [name.strip() for name in text.split(separator) if name.strip()]
    inside = text[1:-1].strip()
    if inside.startswith(("[", "{")):
        raise InputError(f"the label {text[:60]!r} must list names or numbers; spans and boxes are not classes")
    if not re.match(_QUOTED, inside):
        are_numbers = re.fullmatch(r"[-\d.\s]*", inside)
        return inside.split() if are_numbers else [name.strip() for name in inside.split(",") if name.strip()]
    return [_unquoted(word) for word in re.findall(rf"{_QUOTED}|[^\s,]+", inside)]


def lists_in(column: pd.Series, kind: str | None) -> list[list[str]] | None:
    """Each cell's names, or None if a cell is one label. No cell may be missing."""
    if kind == "regression" or (kind != MULTI_LABEL and pd.api.types.is_numeric_dtype(column)):
        return None
    codes, cells = pd.factorize(column)
    texts = to_text(pd.Series(cells))
    bracketed = texts[texts.str.fullmatch(r"(?s)\[.*\]").fillna(False)].tolist()
    plain = texts.drop(texts.index[texts.isin(bracketed)])
    if kind != MULTI_LABEL and not _are_lists(bracketed):
        if kind is None:
            _ask_if_joined(plain)
        return None
    broken = plain[plain.str.contains(r"[\[\]]").fillna(False)]
    if bracketed and len(broken):
        raise InputError(f"the label {broken.iloc[0][:60]!r} is not a whole list like the others")
    separator = "\0"  # Beside lists, a plain cell is one name.
    if kind == MULTI_LABEL:
        separator = next((each for each in SEPARATORS if plain.str.contains(each, regex=False).any()), separator)
    lists = [split_cell(text, separator) for text in texts]
    return [lists[code] for code in codes]


def encode_lists(lists: Sequence[Sequence[Any]], kind: str | None) -> tuple[np.ndarray, list[str]]:
    """Labels as `encode_rows` gives them, and the names of the classes."""
    sizes = np.array([len(each) for each in lists])
    flat = [name for each in lists for name in each]
    if not all(isinstance(name, str | Real) for name in flat):
        raise InputError("a list of labels must hold names or numbers; spans and boxes are not classes")
    codes, names = to_codes(pd.Series(flat, dtype=object))
    if sizes.min() == sizes.max() > 1 and set(names) <= {"0", "1"} and codes.min() >= 0:
        rows = np.array(names, int)[codes].reshape(len(lists), -1)
        return encode_rows(rows, kind), [str(place) for place in range(sizes[0])]
    if kind is None and any(re.fullmatch(r"-?\d*\.\d+", name) for name in names):
        raise InputError("the labels are lists of fractions; to predict several numbers, give them as an array")
    if kind != MULTI_LABEL and (sizes.min(), sizes.max()) == (0, 1):
        raise InputError(
            "every label is a list of one class or none; pass --kind multi-label if an empty list means that no "
            "class applies, or leave those items out if it means that they have no label yet"
        )
    if len(lists) * len(names) > _MOST_PAIRS:
        raise InputError(f"{len(lists):,} items with {len(names):,} classes are over the limit of 2 billion pairs")
    rows = np.zeros((len(lists), len(names)), np.uint8)
    rows[np.arange(len(lists)).repeat(sizes)[codes >= 0], codes[codes >= 0]] = 1
    return encode_rows(rows, kind), names


def encode_rows(rows: np.ndarray, kind: str | None) -> np.ndarray:
    """From rows of 0 and 1: a class index per item if each has exactly one class, and otherwise the rows as bytes."""
    is_one_hot = (rows.sum(1) == 1).all()
    return rows.argmax(1) if is_one_hot and kind != MULTI_LABEL else rows.astype(np.uint8)


def decode_rows(rows: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """An array that holds a list of classes for each row of truth values."""
    lists = np.empty(len(rows), object)
    for index, row in enumerate(rows):
        lists[index] = [classes[code] for code in np.flatnonzero(row).tolist()]
    return lists


def _is_bracketed(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _unquoted(word: str) -> str:
    if not re.fullmatch(_QUOTED, word):
        return word
    try:
        return json.loads(word) if word.startswith('"') else ast.literal_eval(word)
    except (ValueError, SyntaxError):
        return word[1:-1]


def _are_lists(bracketed: Sequence[str]) -> bool:
    """Not classes that are named like `[MASK]`, or like the ranges `[0, 5]` and `[6, 9]`."""
    if any(re.match(rf"\[\s*({_QUOTED}|\]|\{{|\[)", text) for text in bracketed):
        return True
    lists = [split_cell(text, ",") for text in bracketed]
    words = {word for each in lists for word in each}
    sizes = {len(each) for each in lists}
    are_numbers = all(re.fullmatch(r"[\d.]+", word) for word in words)
    return len(sizes) > 1 or (bool(lists) and are_numbers and (sizes != {2} or words <= {"0", "1", "0.0", "1.0"}))


def _ask_if_joined(names: pd.Series) -> None:
    """`a|b` beside `a` and `b` may be two classes, or a third."""
    known = set(names)
    for separator in SEPARATORS:
        for name in names[names.str.contains(separator, regex=False).fillna(False)]:
            parts = split_cell(name, separator)
            if len(parts) > 1 and set(parts) <= known and not re.fullmatch(r"[-\d.,]+", name):
                raise InputError(
                    f"the label {name!r} joins other labels; pass --kind multi-label if an item can have several "
                    "classes, or --kind classification if this is a class of its own"
                )
