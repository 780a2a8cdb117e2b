"""Tasks from a table or an image folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.cells import to_codes, to_text
from adc_gym.data.columns import KINDS, column_kinds, sampled_rows
from adc_gym.data.copies import only_where, table_copies
from adc_gym.data.default_backbones import default_backbone, with_backbone
from adc_gym.data.encoders import fit_encoder
from adc_gym.data.folders import read_folder, read_metadata
from adc_gym.data.giveaways import without_restatements
from adc_gym.data.image_encoders import ImageEncoder
from adc_gym.data.images import ImageColumn, image_column, is_image_folder, large_size, typical_size
from adc_gym.data.item_copies import item_copies
from adc_gym.data.label_values import IF_IT_IS_A_LABEL, marked_unlabelled, naming_guesses
from adc_gym.data.roles import Roles, is_perceptual, joined_column, sources_of, targets_of
from adc_gym.data.split import Split
from adc_gym.data.table_encoder import TableEncoder
from adc_gym.data.tables import Data, Table, listed
from adc_gym.data.totals import without_totals
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import assemble, split_by_column
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.splitting import separated
from adc_gym.tasks.task import Encoded, Task


def task_from_table(
    data: Data,
    *,
    label_column: str | None = None,
    source_column: str | Sequence[str] | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    test_data: Data | None = None,
    missing_label: object = None,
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
        group_column: Rows that share a value of it, such as a patient, stay on one side of the split.
        test_data: Data of the same form to test on.
        missing_label: The value that stands for no label, in place of our guess. Empty cells always do.
        columns: Kinds by column name, in place of our guesses.
        image_size: The longer side that images are resized to.
        encoding: Of text files; by default UTF-8.
        decimal: `.` or `,`, needed only where numbers could be read both ways.
        device: Where a pretrained backbone runs; by default CUDA if present.
        **options: See `TaskOptions`.
    """
    options.setdefault("name", None if isinstance(data, pd.DataFrame) else Path(data).stem)
    chosen = TaskOptions(**options)
    roles = Roles(label_column, source_column, split_column, group_column)
    label = roles.label
    given = dict(columns or {})
    if split_column and test_data is not None:
        raise InputError("give either a split column or test data")
    if label in given:
        raise InputError(f"{label!r} is the label, so it cannot be an input; set its kind with --kind")

    notes: list[str] = []
    main, has_class_folders = _read(data, roles, encoding, decimal, notes)
    tables = [main] if test_data is None else [main, _read(test_data, roles, encoding, decimal, notes)[0]]
    with naming_guesses(notes):
        tables = _labelled(tables, roles, "" if has_class_folders else missing_label, chosen.kind, notes)
    main = tables[0]
    sources = roles.sources if roles.named_sources or "source" in main.frame else [label]
    split = roles.split if split_column or roles.split in main.frame else None
    kinds = column_kinds(main, {label, *sources, split or label, group_column or label}, given)
    # Folders are named after classes, and a label that is named as the source can only be one.
    classes_only = label in roles.named_sources or has_class_folders
    kind = chosen.kind or ("classification" if classes_only else None)
    with naming_guesses(notes):
        targets, classes = targets_of(tables, label, kind, perceptual=is_perceptual(kinds))
    if classes is None and label in sources:
        raise InputError(f"regression needs --source-column, from {listed(main.frame.columns.drop(label))}")
    if targets.ndim > 1 and label in sources:
        raise InputError(f"multi-label data needs --source-column, from {listed(main.frame.columns.drop(label))}")
    source_codes, source_names = sources_of(tables, sources)
    sample = sampled_rows(len(main))
    kinds = without_restatements(main.rows(sample), kinds, targets[sample], given, notes)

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
    if not len(pool):
        raise InputError(f"{main.name} has no row whose {split!r} is 'train'")
    if len(test) or not split_column:
        pool, test = _separated(chosen, tables, [pool, test] if len(test) else [pool], kinds, group_column, notes)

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
    with naming_guesses(notes):
        task = assemble(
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
    if not isinstance(encoder, ImageEncoder):
        return task
    width, height = typical_size(main.rows(pool.ids), encoder.column).astype(int).tolist()
    return replace(task, image_size=(width, height))


def _separated(
    options: TaskOptions,
    tables: list[Table],
    sides: list[Split],
    kinds: Mapping[str, str],
    group_column: str | None,
    notes: list[str],
) -> tuple[Split, Split]:
    """`sides` are the pool, from the first table, and perhaps test items, from the last."""
    parts = list(zip([tables[0], tables[-1]], sides, strict=False))
    image_size = None
    if image := image_column(kinds):
        image_size = large_size(tables[0], image)
        levels = ImageColumn(tables[0], image).find_levels()
        files: list[Any] = [ImageColumn(table, image, levels) for table, _ in parts]
        equal, copies = item_copies([replace(side, inputs=own) for side, own in zip(sides, files, strict=True)])
    else:
        equal, copies = table_copies([(table, side.ids) for table, side in parts], kinds)
    groups = None
    if group_column:
        codes, _ = to_codes(pd.concat([to_text(table.column(group_column).iloc[side.ids]) for table, side in parts]))
        groups = only_where(codes, codes >= 0)
        notes.append(f"Group: {group_column}")
    return separated(options, sides, equal, copies, notes, groups=groups, image_size=image_size)


def _encode(encoder: ImageEncoder | TableEncoder, tables: list[Table], device: str | None) -> Encoded:
    """The test items are in the last table, which may also be the first."""
    inputs = [encoder.encode(table, device) for table in tables]
    return Encoded(encoder, inputs[0], inputs[-1])


def _read(data: Data, roles: Roles, encoding: str | None, decimal: str | None, notes: list[str]) -> tuple[Table, bool]:
    """The rows, and whether their labels are the names of folders."""
    if isinstance(data, pd.DataFrame) or not is_image_folder(data):
        table = roles.read_table(data, encoding=encoding, decimal=decimal)
        return without_totals(table, roles.label, roles.sources, notes), False
    root = Path(data).expanduser()
    metadata = read_metadata(root, roles, encoding, decimal)
    return (read_folder(root), True) if metadata is None else (metadata, False)


def _labelled(tables: list[Table], roles: Roles, mark: object, kind: str | None, notes: list[str]) -> list[Table]:
    """The tables without their rows that lack a label."""
    held_out = [roles.held_out_rows(tables[0]), *(np.ones(len(table), bool) for table in tables[1:])]
    marked = marked_unlabelled(
        joined_column(tables, roles.label),
        f"{tables[0].name}, column {roles.label!r}",
        held_out=np.concatenate(held_out),
        mark=mark,
        is_sure=kind is not None,
    )
    kept = []
    for table, is_marked in zip(tables, np.split(marked, [len(tables[0])]), strict=False):
        if is_marked.any() and mark != "":
            value = str(table.column(roles.label).iloc[int(is_marked.argmax())])
            notes.append(f"Taken as no label: {value!r}{IF_IT_IS_A_LABEL if mark is None else ''}")
        missing = is_marked | ~roles.labelled_rows(table)
        if missing.all():
            raise InputError(f"{table.name} has no labels in column {roles.label!r}")
        if missing.any():
            first = table.frame.index[int(missing.argmax())]
            notes.append(
                f"Left out for want of a label: {missing.sum()} of the rows of {table.name}, first row {first}"
            )
        kept.append(table.rows(~missing) if missing.any() else table)
    return kept
