"""Tasks from a table or an image folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.cells import missing_labels
from adc_gym.data.columns import KINDS, column_kinds
from adc_gym.data.encoders import fit_encoder
from adc_gym.data.images import read_folder
from adc_gym.data.roles import name_labels, sources_of, targets_of
from adc_gym.data.split import Split
from adc_gym.data.tables import Data, Table, listed, read_table
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import TaskOptions, assemble, split_by_column
from adc_gym.tasks.task import Task


def task_from_table(
    data: Data,
    *,
    label_column: str | None = None,
    source_column: str | Sequence[str] | None = None,
    split_column: str | None = None,
    test_data: Data | None = None,
    columns: Mapping[str, str] | None = None,
    image_size: int | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    device: str | None = None,
    **options: Any,
) -> Task:
    """A task from a DataFrame, a table file or an image folder. docs/data.md has the rules.

    Args:
        label_column: By default `label`.
        source_column: One column, or several to cross. By default `source`, or else the label.
        split_column: Holds `train` or `test`. By default `split`, if there is one.
        test_data: Data of the same form to test on.
        columns: Kinds by column name, in place of our guesses.
        image_size: The longer side that images are resized to.
        encoding: Of text files; by default UTF-8.
        decimal: `.` or `,`, needed only where numbers could be read both ways.
        device: Where a pretrained backbone runs; by default CUDA if present.
        **options: See `TaskOptions`.
    """
    options.setdefault("name", None if isinstance(data, pd.DataFrame) else Path(data).stem)
    chosen = TaskOptions(**options)
    label, given = label_column or "label", dict(columns or {})
    named = [source_column] if isinstance(source_column, str) else list(source_column or [])
    if split_column and test_data is not None:
        raise InputError("give either a split column or test data")
    if label in given:
        raise InputError(f"{label!r} is the label, so it cannot be an input; set its kind with --kind")

    notes: list[str] = []
    expected = [label, *(named or ["source"]), split_column or "split"]
    tables = [
        _labelled(_read(each, expected, encoding, decimal), label, notes)
        for each in ([data] if test_data is None else [data, test_data])
    ]
    main = tables[0]
    sources = named or ["source" if "source" in main.frame else label]
    split = split_column or ("split" if "split" in main.frame else None)
    kinds = column_kinds(main, {label, *sources, split or label}, given)
    # Folders are named after classes, and a label that is named as the source can only be one.
    classes_only = label in named or (not isinstance(data, pd.DataFrame) and Path(data).expanduser().is_dir())
    kind = chosen.kind or ("classification" if classes_only else None)
    targets, classes = targets_of(tables, label, kind, perceptual=bool({"image", "text"} & set(kinds.values())))
    if classes is None and label in sources:
        raise InputError(f"regression needs --source-column, from {listed(main.frame.columns.drop(label))}")
    source_codes, source_names = sources_of(tables, sources)

    # The rows are split before anything is learnt from them. Inputs are attached once they are encoded.
    items = Split(targets, targets[: len(main)], np.arange(len(main)), source_codes[: len(main)])
    pool, test = split_by_column(main, split, items, notes) if split else (items, items.subset(items.ids < 0))
    if test_data is not None:
        test = Split(targets, targets[len(main) :], np.arange(len(tables[1])), source_codes[len(main) :])
        if split in tables[1].frame and len(own := split_by_column(tables[1], str(split), test, [])[1]):
            test = own
    if len(test) or split_column:
        chosen.refuse_test_share()
    else:
        pool, test = chosen.hold_out(pool)
    if not len(pool):
        raise InputError(f"{main.name} has no row whose {split!r} is 'train'")

    encoder = fit_encoder(main, pool.ids, kinds, image_size, chosen.backbone)
    inputs = [encoder.encode(table, device) for table in tables]
    described = [f"Label: {label}", f"Source: {' by '.join(sources)}"] + [
        f"{kind.capitalize()}: {listed(names)}"
        for kind in KINDS
        if (names := [name for name in kinds if kinds[name] == kind])
    ]
    pool, test = replace(pool, inputs=inputs[0]), replace(test, inputs=inputs[-1])
    return assemble(
        chosen, pool, test, source_names, classes, encoder=encoder, item_names=main.frame.index, notes=described + notes
    )


def _read(data: Data, expected: Sequence[str], encoding: str | None, decimal: str | None) -> Table:
    if not isinstance(data, pd.DataFrame) and Path(data).expanduser().is_dir():
        return read_folder(Path(data).expanduser())
    return read_table(data, expected, encoding=encoding, decimal=decimal)


def _labelled(table: Table, label: str, notes: list[str]) -> Table:
    name_labels(table, label)
    missing = missing_labels(table.column(label))
    if missing.all():
        raise InputError(f"{table.name} has no labels in column {label!r}")
    if not missing.any():
        return table
    first = table.frame.index[int(missing.argmax())]
    notes.append(f"Left out for want of a label: {missing.sum()} of the rows of {table.name}, first row {first}")
    return table.rows(~missing)
