"""An honest split: what is tested on is never sold, and a source is scored only on enough items."""

from collections.abc import Sequence

import numpy as np
import torch

from adc_gym.data.array_images import is_image
from adc_gym.data.copies import group_sizes, joined
from adc_gym.data.item_copies import item_copies
from adc_gym.data.split import Split
from adc_gym.data.tables import listed
from adc_gym.errors import InputError
from adc_gym.tasks.options import TaskOptions

LEAST_TEST_ITEMS = 10
_LEAST_SAME_FILE = 30  # So many equal rows in the same order are no coincidence.
_HARMLESS_SHARE = 0.02  # Of a source's test items. So few equal items also turn up among new data.


def separated_items(options: TaskOptions, sides: Sequence[Split], notes: list[str]) -> tuple[Split, Split]:
    """As `separated`, for the items of arrays and Datasets."""
    if not all(map(len, sides)):
        raise InputError("no test item has a label" if len(sides[0]) else "no item on sale has a label")
    with torch.random.fork_rng(devices=[]):  # A Dataset may draw random changes.
        equal, copies = item_copies(sides)
        first = sides[0].first_input()
    return separated(options, sides, equal, copies, notes, image_size=first.shape[2:] if is_image(first) else None)


def separated(
    options: TaskOptions,
    sides: Sequence[Split],
    equal: np.ndarray,
    copies: np.ndarray,
    notes: list[str],
    *,
    groups: np.ndarray | None = None,
    image_size: Sequence[float] | None = None,
) -> tuple[Split, Split]:
    """The pool and the test items, with no copies and no group on both sides.

    Args:
        sides: All the items, or the pool and the test items that the user gave.
        equal: The grouping of equal inputs over the sides, end to end, as in `adc_gym.data.copies`.
        copies: That of copies and near copies.
        groups: That which the user gave.
        image_size: The usual width and height, if the items are images.
    """
    if len(sides) == 1:
        if num_copies := np.count_nonzero(group_sizes(copies) > 1):
            notes.append(f"Kept on one side of the split with their copies or near copies: {num_copies} items")
        pool, test = options.hold_out(sides[0], copies if groups is None else joined(copies, groups), image_size)
        if groups is not None and not len(test):
            raise InputError("each source is a single group, so none can be tested on; name smaller groups")
        return pool, test
    pool, test = sides
    size = len(pool)
    leaked = np.bincount(test.sources, np.isin(copies[size:], copies[:size]))
    unsold = np.zeros(size, bool)
    if (leaked > _HARMLESS_SHARE * np.bincount(test.sources)).any():
        unsold |= np.isin(copies[:size], copies[size:])
    if groups is not None:
        unsold |= np.isin(groups[:size], groups[size:])
    is_same_file = size >= _LEAST_SAME_FILE and np.array_equal(equal[:size], equal[size:])
    if unsold.all() or is_same_file:
        raise InputError(
            "every item on sale is among the test items, or shares a group with one; "
            "give other test data, or none to have a share held out"
        )
    if unsold.any():
        notes.append(f"Not for sale, being copies of test items or in a group with one: {unsold.sum()} items")
    return pool.subset(~unsold), test


def measurable(test: Split, source_names: Sequence[str], notes: list[str]) -> Split:
    """Without the sources that have too few test items. Where all have few, half the largest number is enough."""
    sizes = np.bincount(test.sources, minlength=len(source_names))
    least = min(LEAST_TEST_ITEMS, (sizes.max() + 1) // 2)
    too_few = (sizes > 0) & (sizes < least)
    if too_few.any():
        names = [source_names[source] for source in np.flatnonzero(too_few).tolist()]
        notes.append(f"Unmeasured, for having fewer than {least} test items: {listed(names)}")
    if sizes[~too_few & (sizes > 0)].min() < LEAST_TEST_ITEMS:
        notes.append(f"Scores on fewer than {LEAST_TEST_ITEMS} test items are mostly chance; give more data")
    return test.subset(~too_few[test.sources])
