"""A table's labels as one column of plain cells, whether they came as lists or as a column for each class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from adc_gym.data.cells import to_text
from adc_gym.data.label_sets import decode_rows, holds_lists, list_text, lists_as_text
from adc_gym.data.tables import Table

_BITS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


def with_lists_as_text(table: Table, label: str) -> Table:
    """Lists become JSON, as a text file holds them. `label` may also name columns of 0 and 1, with commas between."""
    names = [name.strip() for name in label.split(",")]
    if label not in table.frame and all(name in table.frame for name in names):
        frame = table.frame.drop(columns=names).assign(**{label: _from_columns(table, names)})
        return replace(table, frame=frame)
    if label not in table.frame or not holds_lists(table.frame[label]):
        return table
    class_names = dict(table.class_names)
    cells = lists_as_text(table.frame[label], class_names.pop(label, ()))
    return replace(table, frame=table.frame.assign(**{label: cells}), class_names=class_names)


def _from_columns(table: Table, names: Sequence[str]) -> pd.Series:
    """A row with an empty cell among them has no label."""
    columns = []
    for name in names:
        text = to_text(table.column(name)).str.lower()
        table.refuse(name, (text.notna() & ~text.isin(list(_BITS))).to_numpy(bool), "is neither 0 nor 1")
        columns.append(text.map(_BITS).to_numpy(float, na_value=np.nan))
    rows = np.column_stack(columns)
    cells = pd.Series(map(list_text, decode_rows(rows == 1, names)), table.frame.index, object)
    return cells.mask(np.isnan(rows).any(1))
