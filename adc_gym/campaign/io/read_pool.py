"""Reading a pool for a campaign: a table, a folder of images or detection data, with no labels or some."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.labels import Classes, column_labels, distinct_classes, is_skip
from adc_gym.data.boxes.files import split_named
from adc_gym.data.boxes.folder import Annotated, read_boxes
from adc_gym.data.boxes.sources import ONLY_SOURCE, image_sources
from adc_gym.data.cells import missing_labels, to_text
from adc_gym.data.columns import column_kinds
from adc_gym.data.images import SPLIT_NAMES, list_images
from adc_gym.data.roles import name_labels, sources_of, targets_of
from adc_gym.data.tables import Data, Table, listed, read_table
from adc_gym.errors import InputError

SHARED = "shared"  # The campaign's own copies of images, for labelling tools.


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """As for `task_from_table` and `task_from_boxes`, and also:

    Attributes:
        source: The source of all these items.
        id_column: Holds the user's own ids.
        no_labels: Whether to ignore whatever looks like a label.
    """

    label_column: str | None = None
    source_column: str | Sequence[str] | None = None
    split_column: str | None = None
    id_column: str | None = None
    no_labels: bool = False
    source: str | None = None
    source_pattern: str | None = None
    source_table: Data | None = None
    columns: Mapping[str, str] | None = None
    encoding: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Pool:
    """Items on their way into a campaign.

    Attributes:
        table: Without the labels. Images in a folder are the column `image`.
        setup: With the kind, the classes and the columns filled in where they were open.
    """

    table: Table
    sources: np.ndarray
    labels: list[Any]
    setup: Setup
    is_folder: bool
    notes: list[str] = field(default_factory=list)


def read_pool(data: Data, setup: Setup, options: ReadOptions, campaign: Path) -> Pool:
    path = None if isinstance(data, pd.DataFrame) else Path(data).expanduser()
    boxes = read_boxes(path, required=bool(setup.kind)) if path and setup.kind in ("", "detection") else None
    if boxes:
        pool, held = _from_boxes(boxes, setup, options)
    elif setup.kind == "detection":
        raise InputError("detection needs a folder of images, not a DataFrame")
    elif path and path.is_dir():
        pool, held = _from_folder(path, setup, options)
    else:
        pool, held = _from_table(data, setup, options)
    if held.any():
        pool.notes.append(f"Left out: {held.sum()} items marked as validation or test")
    if pool.is_folder:
        root, copies = pool.table.folder.resolve(), (campaign / SHARED).resolve()
        if copies.is_relative_to(root):
            held = held | pool.table.frame.index.str.startswith(f"{copies.relative_to(root).as_posix()}/")
    if held.all():
        raise InputError(f"{pool.table.name} has no items to label")
    sources = np.full(len(held), options.source.strip(), object) if options.source else pool.sources
    labels = [label for label, left_out in zip(pool.labels, held.tolist(), strict=True) if not left_out]
    return replace(pool, table=pool.table.rows(~held), sources=sources[~held], labels=labels)


def _named_sources(paths: Sequence[str], root: Path, options: ReadOptions) -> np.ndarray:
    """Images that lie in no folder of their own take the name of the one that was given."""
    if options.source_column or options.id_column:
        raise InputError("a folder has no columns; its sources come from folders, --source-pattern or --source-table")
    names = np.array(image_sources(paths, options.source_pattern, options.source_table), object)
    return (
        names
        if options.source_pattern or options.source_table is not None
        else np.where(names == ONLY_SOURCE, root.resolve().name, names)
    )


def _from_boxes(data: Annotated, setup: Setup, options: ReadOptions) -> tuple[Pool, np.ndarray]:
    setup = replace(setup, kind="detection", classes=setup.classes or data.classes, columns={"image": "image"})
    frame, classes, notes = data.table.frame, Classes(setup.classes), list(data.notes)
    labels = [
        classes.boxes(own, path) if own and not options.no_labels else None
        for path, own in zip(frame.index, data.boxes, strict=True)
    ]
    if empty := sum(own == [] for own in data.boxes):
        notes.append(f"Taken as not yet labelled: {empty} images listed without a box, since exports list those too")
    sources = _named_sources(list(frame.index), data.table.folder, options)
    pool = Pool(replace(data.table, frame=frame[["image"]]), sources, labels, setup, True, notes)
    return pool, frame["split"].isin(["validation", "test"]).to_numpy()


def _from_folder(root: Path, setup: Setup, options: ReadOptions) -> tuple[Pool, np.ndarray]:
    """An image is labelled if its folder is named after a class."""
    if setup.columns and not setup.image_column:
        raise InputError(f"this campaign is on a table with the columns {listed(setup.columns)}, not on images")
    if not setup.classes and setup.kind != "regression":
        raise InputError("give --classes, which also tells folders of classes from folders of sources")
    paths, classes, column = list_images(root), Classes(setup.classes), setup.image_column or "image"
    parts = [path.split("/") for path in paths]
    labels = [classes.find(each[-2]) if len(each) > 1 and not options.no_labels else None for each in parts]
    if not options.source and all(
        len(each) == 2 and each[0].isdecimal() and label for each, label in zip(parts, labels, strict=True)
    ):
        raise InputError(
            f"the folders in {root} may be classes or sources; pass --source NAME if classes, or else --no-labels"
        )
    unclassed = ["/".join([*each[:-2], each[-1]] if label else each) for each, label in zip(parts, labels, strict=True)]
    sources = _named_sources(
        paths if options.source_pattern or options.source_table is not None else unclassed, root, options
    )
    table = Table(pd.DataFrame({column: paths}, index=paths), str(root), root)
    setup = replace(setup, kind=setup.kind or "classification", columns={column: "image"})
    held = np.array([split_named(each[0]) in ("validation", "test") for each in parts])
    return Pool(table, sources, labels, setup, True), held


def _from_table(data: Data, setup: Setup, options: ReadOptions) -> tuple[Pool, np.ndarray]:
    if options.source_pattern or options.source_table is not None:
        raise InputError("a table's sources come from --source-column")
    label, split = options.label_column or "label", options.split_column or "split"
    named = (
        [options.source_column] if isinstance(options.source_column, str) else list(options.source_column or ["source"])
    )
    roles = [label, split, *named, options.id_column or "item_id"]
    table = read_table(data, [*roles, *setup.columns], encoding=options.encoding, decimal=options.decimal)
    if not setup.columns:  # Later tables may lack what the first one had.
        for name in filter(None, [options.label_column, options.split_column]):
            table.column(name)
        setup = replace(
            setup,
            columns={
                name: kind
                for name, kind in column_kinds(table, roles, options.columns or {}).items()
                if kind != "ignore"
            },
        )
    if label in [*setup.columns, *named]:
        raise InputError(f"{label!r} is the label, so it can be neither an input nor the source")
    sources = np.zeros(0, object)
    if not options.source:
        if named == ["source"] and "source" not in table.frame:
            raise InputError(f"name the --source-column of {table.name}, from {listed(table.frame.columns)}")
        codes, names = sources_of([table], named)
        sources = np.array(names, object)[codes]
    labels: list[Any] = [None] * len(table)
    if label in table.frame and not options.no_labels:
        name_labels(table, label)
        if (
            not setup.classes
            and setup.kind != "regression"
            and (known := ~missing_labels(table.column(label)) & ~is_skip(table.column(label))).any()
        ):
            perceptual = bool({"image", "text"} & set(setup.columns.values()))
            found = targets_of([table.rows(known)], label, setup.kind or None, perceptual=perceptual)[1]
            setup = replace(
                setup, kind="classification" if found else "regression", classes=distinct_classes(found or [])
            )
        setup = replace(setup, kind=setup.kind or "classification")
        labels = column_labels(table, label, setup.kind, setup.classes)
    held = np.zeros(len(table), bool)
    if split in table.frame:
        held = to_text(table.column(split)).str.lower().map(SPLIT_NAMES).isin(["validation", "test"]).to_numpy(bool)
    table = replace(table, frame=table.frame.drop(columns=label, errors="ignore"))
    return Pool(table, sources, labels, replace(setup, kind=setup.kind or "classification"), False), held
