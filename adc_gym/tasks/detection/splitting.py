"""Which images with boxes are for sale, and which are tested on."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.images import ImageColumn, large_size
from adc_gym.data.item_copies import item_copies
from adc_gym.data.split import Split
from adc_gym.data.tables import Table
from adc_gym.tasks.assemble import split_by_column
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.splitting import separated

_MOST_UNSOLD_SHARE = 0.5  # If more of the pool shares a group with test images, the export was split frame by frame.


def pool_and_test(
    options: TaskOptions,
    tables: Sequence[Table],
    items: Sequence[Split],
    groups: Sequence[np.ndarray] | None,
    notes: list[str],
) -> tuple[Split, Split]:
    """No group ends up on both sides.

    Args:
        tables: The images of the export, and those of a second one to test on, if there is one.
        items: All the images of each table.
        groups: For each table, the group of each image.
    """
    remarks: list[str] = []
    pool, test = split_by_column(tables[0], "split", items[0], remarks)
    if len(tables) > 1:
        is_tested = _files(tables[0]).isin(_files(tables[1]))
        pool = pool.subset(~is_tested[pool.ids])
        test = items[1]
    elif not len(pool) or not len(test):  # The only subset may happen to be called val or test.
        return _hold_out(options, tables[0], pool if len(pool) else test, groups, notes)
    elif groups and np.isin(groups[0][pool.ids], groups[0][test.ids]).mean() > _MOST_UNSOLD_SHARE:
        notes.append("The export's own split runs through the groups, so whole groups are held out instead")
        return _hold_out(options, tables[0], items[0], groups, notes)
    notes += remarks
    options.refuse_test_share()
    if not groups:
        return pool, test
    no_copies = np.arange(len(pool) + len(test))
    both_groups = np.concatenate([groups[0][pool.ids], groups[-1][test.ids]])
    return separated(options, [pool, test], no_copies, no_copies, notes, groups=both_groups)


def _files(table: Table) -> pd.Index:
    return pd.Index([os.path.realpath(table.folder / path) for path in table.frame.index])


def _hold_out(
    options: TaskOptions, table: Table, items: Split, groups: Sequence[np.ndarray] | None, notes: list[str]
) -> tuple[Split, Split]:
    """Near copies may be parted: all frames of a fixed camera look alike, and what differs is what is detected."""
    files: Any = ImageColumn(table, "image", ImageColumn(table, "image").find_levels())
    equal, _ = item_copies([replace(items, inputs=files, labels=np.zeros(len(table), np.int64))])
    own_groups = groups[0][items.ids] if groups else None
    return separated(options, [items], equal, equal, notes, groups=own_groups, image_size=large_size(table, "image"))
