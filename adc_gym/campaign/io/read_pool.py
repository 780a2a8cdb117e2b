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
from adc_gym.data.cells import to_known_codes, to_text
from adc_gym.data.columns import column_kinds, sampled_rows
from adc_gym.data.giveaways import without_restatements
from adc_gym.data.images import is_image_folder, list_images
from adc_gym.data.label_columns import with_lists_as_text
from adc_gym.data.label_values import IF_IT_IS_A_LABEL, marked_unlabelled, naming_guesses
from adc_gym.data.roles import HELD_OUT, Roles, is_perceptual, sources_of, targets_of
from adc_gym.data.tables import Data, Table, listed
from adc_gym.data.totals import without_totals
from adc_gym.errors import InputError

SHARED = "shared"  # The campaign's own copies of images, for labelling tools.


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Keywords that say how a campaign reads its pool.

    `label_column`, `source_column`, `split_column`, `missing_label`, `columns`, `encoding` and `decimal` are those of
    `task_from_table`. `source_pattern` and `source_table` are those of `task_from_boxes`.

    Attributes:
        source: The source of all these items.
        id_column: Holds the user's own ids.
        no_labels: Whether to ignore whatever looks like a label.
    """

    label_column: str | None = None
    source_column: str | Sequence[str] | None = None
    split_column: str | None = None
    missing_label: str | float | None = None
    id_column: str | None = None
    no_labels: bool = False
    source: str | None = None
    source_pattern: str | None = None
    source_table: Data | None = None
    columns: Mapping[str, str] | None = None
    encoding: str | None = None
    decimal: str | None = None

    @property
    def has_source_rule(self) -> bool:
        """Whether a pattern or a table gives the images' sources, in place of their folders."""
        return bool(self.source_pattern) or self.source_table is not None


@dataclass(frozen=True)
class Pool:
    """Items on their way into a campaign.

    Attributes:
        table: Without the labels. Images in a folder are the column `image`.
        setup: With the kind, the classes and the columns filled in where they were open.
        test: The items that came with these and are marked as validation or test.
    """

    table: Table
    sources: np.ndarray
    labels: list[Any]
    setup: Setup
    is_folder: bool
    notes: list[str] = field(default_factory=list)
    test: "Pool | None" = None

    def rows(self, keep: np.ndarray) -> "Pool":
        labels = [label for label, is_kept in zip(self.labels, keep.tolist(), strict=True) if is_kept]
        return replace(self, table=self.table.rows(keep), sources=self.sources[keep], labels=labels)


def read_pool(data: Data, setup: Setup, options: ReadOptions, campaign: Path, *, as_test: bool = False) -> Pool:
    """`as_test` gives the items that are marked as validation or test, or all if none is."""
    path = None if isinstance(data, pd.DataFrame) else Path(data).expanduser()
    boxes = read_boxes(path, required=bool(setup.kind)) if path and setup.kind in ("", "detection") else None
    if boxes:
        pool, held = _from_boxes(boxes, setup, options)
    elif setup.kind == "detection":
        raise InputError("detection needs a folder of images, not a DataFrame")
    elif path and is_image_folder(path):
        pool, held = _from_folder(path, setup, options)
    else:
        pool, held = _from_table(data, setup, options)
    if options.source:
        pool = replace(pool, sources=np.full(len(held), options.source.strip(), object))
    if as_test:
        return pool.rows(held) if held.any() else pool
    test = pool.rows(held) if held.any() else None
    if pool.is_folder:
        root = pool.table.folder.resolve()
        copies = (campaign / SHARED).resolve()
        if copies.is_relative_to(root):
            held = held | pool.table.frame.index.str.startswith(f"{copies.relative_to(root).as_posix()}/")
    if held.all():
        raise InputError(f"{pool.table.name} has no items to label")
    return replace(pool.rows(~held), test=test)


def _named_sources(paths: Sequence[str], root: Path, options: ReadOptions) -> np.ndarray:
    """Images that lie in no folder of their own take the name of the one that was given."""
    if options.source_column or options.id_column:
        raise InputError("a folder has no columns; its sources come from folders, --source-pattern or --source-table")
    names = np.array(image_sources(paths, options.source_pattern, options.source_table, root), object)
    if options.has_source_rule:
        return names
    return np.where(names == ONLY_SOURCE, root.resolve().name, names)


def _from_boxes(data: Annotated, setup: Setup, options: ReadOptions) -> tuple[Pool, np.ndarray]:
    setup = replace(setup, kind="detection", classes=setup.classes or data.classes, columns={"image": "image"})
    frame = data.table.frame
    classes = Classes(setup.classes)
    notes = list(data.notes)
    labels = [
        classes.boxes(own, path) if own and not options.no_labels else None
        for path, own in zip(frame.index, data.boxes, strict=True)
    ]
    empty = sum(own == [] for own in data.boxes)
    if empty:
        notes.append(f"Taken as not yet labelled: {empty} images listed without a box, since exports list those too")
    sources = _named_sources(list(frame.index), data.table.folder, options)
    pool = Pool(replace(data.table, frame=frame[["image"]]), sources, labels, setup, is_folder=True, notes=notes)
    return pool, frame["split"].isin(HELD_OUT).to_numpy()


def _from_folder(root: Path, setup: Setup, options: ReadOptions) -> tuple[Pool, np.ndarray]:
    """An image is labelled if its folder is named after a class."""
    if setup.columns and not setup.image_column:
        raise InputError(f"this campaign is on a table with the columns {listed(setup.columns)}, not on images")
    if not setup.classes and setup.kind != "regression":
        raise InputError("give --classes, which also tells folders of classes from folders of sources")
    paths = list_images(root)
    classes = Classes(setup.classes)
    labels: list[Any] = []
    paths_without_class = []
    held = []
    ambiguous = not options.source  # Numbered folders could as well be cameras as classes.
    for path in paths:
        *folders, file_name = path.split("/")
        label = classes.find(folders[-1]) if folders and not options.no_labels else None
        labels.append([label] if label and setup.kind == "multi-label" else label)
        paths_without_class.append("/".join([*folders[:-1], file_name]) if label else path)
        held.append(split_named(folders[0] if folders else file_name) in HELD_OUT)
        if not (label and len(folders) == 1 and folders[0].isdecimal()):
            ambiguous = False
    if ambiguous:
        raise InputError(
            f"the folders in {root} may be classes or sources; pass --source NAME if classes, or else --no-labels"
        )
    sources = _named_sources(paths if options.has_source_rule else paths_without_class, root, options)
    column = setup.image_column or "image"
    table = Table(pd.DataFrame({column: paths}, index=paths), str(root), root)
    setup = replace(setup, kind=setup.kind or "classification", columns={column: "image"})
    return Pool(table, sources, labels, setup, is_folder=True), np.array(held)


def _from_table(data: Data, setup: Setup, options: ReadOptions) -> tuple[Pool, np.ndarray]:
    if options.has_source_rule:
        raise InputError("a table's sources come from --source-column")
    roles = Roles(options.label_column, options.source_column, options.split_column)
    id_column = options.id_column or "item_id"
    table = roles.read_table(
        data, others=[id_column], inputs=list(setup.columns), encoding=options.encoding, decimal=options.decimal
    )
    notes: list[str] = []
    table = without_totals(table, roles.label, roles.sources, notes)
    is_first = not setup.columns
    if is_first:  # Later tables may lack what the first one had.
        for name in filter(None, [options.label_column, options.split_column]):
            table.column(name)  # Raises if it is missing.
        kinds = column_kinds(table, [*roles.columns, id_column], options.columns or {})
        setup = replace(setup, columns={name: kind for name, kind in kinds.items() if kind != "ignore"})
    if roles.label in [*setup.columns, *roles.sources]:
        raise InputError(f"{roles.label!r} is the label, so it can be neither an input nor the source")
    sources = np.zeros(0, object) if options.source else _source_names(table, roles)

    has_labels = roles.label in table.frame and not options.no_labels
    if has_labels:
        table = _without_marks(table, roles, setup, options.missing_label, notes)
    if has_labels and not setup.classes and setup.kind != "regression":
        with naming_guesses(notes):
            setup = _with_classes_found(setup, table, roles)
    setup = replace(setup, kind=setup.kind or "classification")
    labels: list[Any] = [None] * len(table)
    if has_labels:
        labels = column_labels(table, roles.label, setup.kind, setup.classes)
        if is_first:
            setup = _without_restatements(setup, table, labels, options.columns or {}, notes)
    for name, kind in setup.columns.items():
        if kind == "embedding":  # A campaign stores its cells as text.
            table = with_lists_as_text(table, name)
    frame = table.frame.drop(columns=roles.label, errors="ignore")
    pool = Pool(replace(table, frame=frame), sources, labels, setup, is_folder=False, notes=notes)
    return pool, roles.held_out_rows(table)


def _without_marks(table: Table, roles: Roles, setup: Setup, mark: object, notes: list[str]) -> Table:
    """With empty cells where the label is a mark for none, such as -1, and is no class of the campaign's."""
    column = table.column(roles.label)
    held_out = np.ones(len(table), bool) if setup.classes else roles.held_out_rows(table)
    place = f"{table.name}, column {roles.label!r}"
    marked = marked_unlabelled(column, place, held_out=held_out, mark=mark, is_sure=bool(setup.kind))
    marked &= to_known_codes(column, setup.classes) < 0
    if not marked.any():
        return table
    value = str(column[marked].iloc[0])
    remedy = IF_IT_IS_A_LABEL if mark is None and not setup.classes else ""
    notes.append(f"Taken as not yet labelled: {marked.sum()} items with the label {value!r}{remedy}")
    return replace(table, frame=table.frame.assign(**{roles.label: to_text(column).mask(marked)}))


def _without_restatements(
    setup: Setup, table: Table, labels: list[Any], given: Mapping[str, str], notes: list[str]
) -> Setup:
    rows = np.flatnonzero([isinstance(label, str | float) for label in labels])
    if not len(rows):
        return setup
    rows = rows[sampled_rows(len(rows))]
    known = np.array([labels[row] for row in rows])
    targets = known if setup.kind == "regression" else pd.factorize(known)[0]
    kinds = without_restatements(table.rows(rows), setup.columns, targets, given, notes)
    return replace(setup, columns={name: kind for name, kind in kinds.items() if kind != "ignore"})


def _source_names(table: Table, roles: Roles) -> np.ndarray:
    if roles.sources == ["source"] and "source" not in table.frame:
        raise InputError(f"name the --source-column of {table.name}, from {listed(table.frame.columns)}")
    codes, names = sources_of([table], roles.sources)
    return np.array(names, object)[codes]


def _with_classes_found(setup: Setup, table: Table, roles: Roles) -> Setup:
    """Take the kind and the classes from the table's labels, if it has any."""
    known = roles.labelled_rows(table) & ~is_skip(table.column(roles.label))
    if not known.any():
        return setup
    perceptual = is_perceptual(setup.columns)
    targets, classes = targets_of([table.rows(known)], roles.label, setup.kind or None, perceptual=perceptual)
    if not classes:
        return replace(setup, kind="regression")
    kind = "classification" if targets.ndim == 1 else "multi-label"
    return replace(setup, kind=kind, classes=distinct_classes(classes))
