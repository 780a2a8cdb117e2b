"""Tasks from a table or an image folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.columns import KINDS, column_kinds
from adc_gym.data.default_backbones import default_backbone, with_backbone
from adc_gym.data.encoders import ImageEncoder, TableEncoder, fit_encoder
from adc_gym.data.images import read_folder
from adc_gym.data.roles import Roles, is_perceptual, sources_of, targets_of
from adc_gym.data.split import Split
from adc_gym.data.tables import Data, Table, listed
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import assemble, split_by_column
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.task import Encoded, Task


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
    roles = Roles(label_column, source_column, split_column)
    label = roles.label
    given = dict(columns or {})
    if split_column and test_data is not None:
        raise InputError("give either a split column or test data")
    if label in given:
        raise InputError(f"{label!r} is the label, so it cannot be an input; set its kind with --kind")

    notes: list[str] = []
    main = _read_labelled(data, roles, encoding, decimal, notes)
    tables = [main]
    if test_data is not None:
        tables.append(_read_labelled(test_data, roles, encoding, decimal, notes))
    sources = roles.sources if roles.named_sources or "source" in main.frame else [label]
    split = roles.split if split_column or roles.split in main.frame else None
    kinds = column_kinds(main, {label, *sources, split or label}, given)
    # Folders are named after classes, and a label that is named as the source can only be one.
    classes_only = label in roles.named_sources or _is_folder(data)
    kind = chosen.kind or ("classification" if classes_only else None)
    targets, classes = targets_of(tables, label, kind, perceptual=is_perceptual(kinds))
    if classes is None and label in sources:
        raise InputError(f"regression needs --source-column, from {listed(main.frame.columns.drop(label))}")
    if targets.ndim > 1 and label in sources:
        raise InputError(f"multi-label data needs --source-column, from {listed(main.frame.columns.drop(label))}")
    source_codes, source_names = sources_of(tables, sources)

    # The rows are split before anything is learnt from them. Inputs are attached once they are encoded.
    items = Split(targets, targets[: len(main)], np.arange(len(main)), source_codes[: len(main)])
    if split:
        pool, test = split_by_column(main, split, items, notes)
    else:
        pool = items
        test = items.subset(np.zeros(len(main), bool))
    if test_data is not None:
        test = Split(targets, targets[len(main) :], np.arange(len(tables[1])), source_codes[len(main) :])
        if split and split in tables[1].frame:
            _, marked = split_by_column(tables[1], split, test, [])
            if len(marked):
                test = marked
    if len(test) or split_column:
        chosen.refuse_test_share()
    else:
        pool, test = chosen.hold_out(pool)
    if not len(pool):
        raise InputError(f"{main.name} has no row whose {split!r} is 'train'")

    encoder = fit_encoder(main, pool.ids, kinds, image_size, chosen.backbone)
    raw = _encode(encoder, tables, device)
    encoded = raw
    if chosen.takes_features:
        backbone = chosen.backbone or default_backbone(main, pool.ids, kinds, image_size, device)
        if backbone and chosen.loss is None:
            encoded = _encode(
                with_backbone(encoder, backbone, with_characters=chosen.estimator is None), tables, device
            )
    described = [f"Label: {label}", f"Source: {' by '.join(sources)}"]
    for column_kind in KINDS:
        names = [name for name in kinds if kinds[name] == column_kind]
        if names:
            described.append(f"{column_kind.capitalize()}: {listed(names)}")
    return assemble(
        chosen,
        pool,
        test,
        source_names,
        classes,
        encoded=encoded,
        raw=raw,
        item_names=main.frame.index,
        notes=described + notes,
    )


def _encode(encoder: ImageEncoder | TableEncoder, tables: list[Table], device: str | None) -> Encoded:
    """The test items are in the last table, which may also be the first."""
    inputs = [encoder.encode(table, device) for table in tables]
    return Encoded(encoder, inputs[0], inputs[-1])


def _is_folder(data: Data) -> bool:
    return not isinstance(data, pd.DataFrame) and Path(data).expanduser().is_dir()


def _read_labelled(data: Data, roles: Roles, encoding: str | None, decimal: str | None, notes: list[str]) -> Table:
    if _is_folder(data):
        table = read_folder(Path(data).expanduser())
    else:
        table = roles.read_table(data, encoding=encoding, decimal=decimal)
    missing = ~roles.labelled_rows(table)
    if missing.all():
        raise InputError(f"{table.name} has no labels in column {roles.label!r}")
    if not missing.any():
        return table
    first = table.frame.index[int(missing.argmax())]
    notes.append(f"Left out for want of a label: {missing.sum()} of the rows of {table.name}, first row {first}")
    return table.rows(~missing)
