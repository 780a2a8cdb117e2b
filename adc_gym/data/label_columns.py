"""A table's labels as one column of plain cells, whether they came as lists or as a column for each class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from adc_gym.data.cells import to_text
from adc_gym.data.label_sets import decode_rows, is_list, list_text
from adc_gym.data.tables import Table

_BITS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


def with_lists_as_text(table: Table, label: str) -> Table:
    """Lists become JSON, as a text file holds them. `label` may also name columns of 0 and 1, with commas between."""
    names = [name.strip() for name in label.split(",")]
    if label not in table.frame and all(name in table.frame for name in names):
        frame = table.frame.drop(columns=names).assign(**{label: _from_columns(table, names)})
        return replace(table, frame=frame)
    if label not in table.frame or not _holds_lists(table.frame[label]):
        return table
    class_names = dict(table.class_names)
    known = class_names.pop(label, None)
    cells = [
        list_text([known[code] for code in cell] if known else cell) if is_list(cell) else cell
        for cell in table.frame[label]
    ]
    frame = table.frame.assign(**{label: pd.Series(cells, table.frame.index, object)})
    return replace(table, frame=frame, class_names=class_names)


def _holds_lists(column: pd.Series) -> bool:
    is_nested = isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_nested(column.dtype.pyarrow_dtype)
    return (is_nested or column.dtype == object) and any(map(is_list, column))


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
