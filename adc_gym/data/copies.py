"""Finding items that are copies of each other, so that a model is never tested on what it was trained on.

A grouping gives each item a number, which it shares with its copies and with no other item.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from adc_gym.data.cells import plain_numbers, to_text
from adc_gym.data.tables import Table
from adc_gym.data.vectors import to_vectors

# One column's values in some ascending rows, as anything that `pandas.factorize` takes.
Column: TypeAlias = Callable[[np.ndarray], np.ndarray | pd.Series]

_ROWS_SAMPLED = 20_000
_REPEATS_OF_FEW_KINDS = 20  # Where the average row repeats this often, there are simply few kinds of row.
_COMMON_SHARE = 0.05  # So many equal rows are a common value, such as an empty text...
_LEAST_COMMON = 6  # ...if they are at least this many.
_UNLIKELY = 0.1  # The number of equal rows to be expected by chance.
_BEYOND_CHANCE = 5
MOST_COINCIDING_COLUMNS = 256  # Wider rows are not equal by chance.
_MOSTLY_ONE_VALUE = 0.6  # The chance that two rows agree in such a column.


def group_sizes(groups: np.ndarray) -> np.ndarray:
    """For each item, how many share its group."""
    return np.bincount(groups)[groups]


def linked(num_items: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The grouping in which each of `first` is with its partner in `second`."""
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(num_items, num_items))
    return connected_components(links, directed=False)[1]


def joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The finest grouping that parts no group of either."""
    start_of_other = one.max() + 1
    return linked(start_of_other + other.max() + 1, one, start_of_other + other)[one]


def only_where(groups: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The items that are not `kept` each get a group of their own."""
    return np.where(kept, groups, groups.max() + 1 + np.arange(len(groups)))


def equal_rows(columns: Sequence[Column], num_rows: int) -> np.ndarray:
    """A column is read only in the rows that the earlier ones have not told apart."""
    rows = np.arange(num_rows)
    codes = np.zeros(num_rows, np.int64)
    for column in columns:
        own, distinct = pd.factorize(column(rows), use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + own)[0]
        repeated = group_sizes(codes) > 1
        rows = rows[repeated]
        codes = codes[repeated]
        if not len(rows):
            break
    groups = np.arange(num_rows)
    groups[rows] = num_rows + codes
    return groups


def beyond_chance(groups: np.ndarray, columns: Sequence[Column] | None) -> np.ndarray:
    """Of the groups of equal rows, those that are copies. Rows of a few columns with few values just coincide.

    Args:
        columns: None for items that never coincide, such as texts.
    """
    num_rows = len(groups)
    sizes = group_sizes(groups)
    is_copy = (sizes > 1) & (sizes < max(_COMMON_SHARE * num_rows, _LEAST_COMMON))
    if not is_copy.any() or (1 / sizes).sum() * _REPEATS_OF_FEW_KINDS < num_rows:
        return np.arange(num_rows)
    if columns is not None:
        sample = np.random.default_rng(0).permutation(num_rows)[:_ROWS_SAMPLED]
        sampled = _expected_equals(columns, sample, sample, num_rows)
        unlikely = sampled < _UNLIKELY
        if (unlikely & is_copy[sample]).sum() <= _BEYOND_CHANCE * sampled[unlikely].sum():
            return np.arange(num_rows)
        if len(columns) <= MOST_COINCIDING_COLUMNS and _nearly_equal_rows_abound(columns, np.sort(sample)):
            return np.arange(num_rows)
        is_copy[is_copy] = _expected_equals(columns, np.flatnonzero(is_copy), sample, num_rows) < _UNLIKELY
    return only_where(groups, is_copy)


def _codes(columns: Sequence[Column], rows: np.ndarray) -> Iterator[np.ndarray]:
    """Each column's values as codes. A run of one-hot columns counts as the one column that it encodes."""
    run = np.zeros(len(rows), np.int64)
    for column in columns:
        codes = pd.factorize(column(rows), use_na_sentinel=False)[0]
        longer = pd.factorize(2 * run + codes)[0] if codes.max() <= 1 else None
        if longer is not None and longer.max() <= run.max() + 1:
            run = longer
        else:
            yield run
            run = codes
    yield run


def _expected_equals(columns: Sequence[Column], rows: np.ndarray, sample: np.ndarray, num_rows: int) -> np.ndarray:
    """How many rows would equal each of `rows` if the columns, as `sample` shows them, were independent."""
    both, places = np.unique(np.concatenate([sample, rows]), return_inverse=True)
    expected = np.full(len(rows), float(num_rows))
    for own in _codes(columns, both):
        codes = own[places]
        counts = np.bincount(codes[: len(sample)], minlength=codes.max() + 1).clip(min=1)
        expected *= counts[codes[len(sample) :]] / len(sample)
        if expected.max() < np.finfo(np.float32).eps:
            break
    return expected


def _nearly_equal_rows_abound(columns: Sequence[Column], rows: np.ndarray) -> bool:
    """Whether so many rows differ in one column alone that the equal ones are to be expected.

    This holds however the other columns depend on each other.
    """
    rng = np.random.default_rng(0)
    hashes = [rng.integers(2**63, size=len(rows), dtype=np.uint64)[own] for own in _codes(columns, rows)]
    whole = np.sum(hashes, axis=0)
    num_equal = _num_pairs(whole)
    for own in hashes:
        agreement = 2 * _num_pairs(own) / len(rows) ** 2
        num_nearly = _num_pairs(whole - own) - num_equal
        if agreement < _MOSTLY_ONE_VALUE and _BEYOND_CHANCE * num_nearly * agreement / (1 - agreement) > num_equal:
            return True
    return False


def _num_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1)).sum() // 2)


def table_copies(parts: Sequence[tuple[Table, np.ndarray]], kinds: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Over some rows of each table, end to end: the grouping of equal inputs, and that of the copies among them."""
    inputs = {name: kind for name, kind in kinds.items() if kind != "ignore"}
    columns = [_comparable(parts, name, kind) for name, kind in inputs.items()]
    equal = equal_rows(columns, sum(len(ids) for _, ids in parts))
    never_coincide = not {"text", "embedding"}.isdisjoint(inputs.values())
    return equal, beyond_chance(equal, None if never_coincide else columns)


def by_part(rows: np.ndarray, ids: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For ascending places in all of `ids`, end to end, the ids at those places in each part."""
    found = []
    for own in ids:
        end = rows.searchsorted(len(own))
        found.append(own[rows[:end]])
        rows = rows[end:] - len(own)
    return found


def _comparable(parts: Sequence[tuple[Table, np.ndarray]], name: str, kind: str) -> Column:
    """The column in a form that does not depend on the file's format."""

    def values(rows: np.ndarray) -> np.ndarray | pd.Series:
        pairs = zip(parts, by_part(rows, [ids for _, ids in parts]), strict=True)
        cells = [(table.name, table.column(name).iloc[own]) for (table, _), own in pairs if len(own)]
        if kind == "embedding":
            arrays = [to_vectors(Table(own.to_frame(), file), name) for file, own in cells]
            return pd.Series([vector.tobytes() for array in arrays for vector in array])
        numbers = [plain_numbers(own) if kind == "numeric" else None for _, own in cells]
        if all(each is not None for each in numbers):
            return np.concatenate([each for each in numbers if each is not None])
        return pd.concat([to_text(own) for _, own in cells]).str.lower()

    return values
