"""Tasks from arrays, tensors, sparse matrices and DataFrames. An array of inputs is not copied."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype

from adc_gym.data.array_images import MOST_CHANNELS, is_image
from adc_gym.data.array_labels import Labels, joined, read_labels
from adc_gym.data.arrays import InputForm, SparseRows, num_items
from adc_gym.data.cells import to_codes, to_known_codes
from adc_gym.data.columns import column_kinds, sampled_rows
from adc_gym.data.default_backbones import photograph_backbone
from adc_gym.data.giveaways import without_restatements
from adc_gym.data.image_encoders import ArrayEncoder
from adc_gym.data.label_sets import MULTI_LABEL, decode_rows
from adc_gym.data.split import Split
from adc_gym.data.tables import MAX_COLUMNS, Table, listed
from adc_gym.errors import InputError
from adc_gym.tasks.assemble import assemble
from adc_gym.tasks.from_table import task_from_table
from adc_gym.tasks.models import OwnModel
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.splitting import separated_items
from adc_gym.tasks.task import Encoded, Task


class _Given(NamedTuple):
    """The pool or the test set, as the caller gave it."""

    inputs: Any
    labels: Any
    sources: Any


def task_from_arrays(
    inputs: Any,
    labels: Any,
    sources: Any,
    *,
    test: tuple[Any, Any, Any] | None = None,
    device: str | None = None,
    **options: Any,
) -> Task:
    """A task from an input, a label and a source per item. docs/own-models.md has the rules.

    Args:
        inputs: An array, a tensor or a sparse matrix with items along its first axis, a tuple or a dict of several,
            a DataFrame, or a list of texts.
        labels: Class names or indices, numbers, one-hot or multi-hot rows, or lists of classes.
        sources: Each item's source, by name or number.
        test: Inputs, labels and sources to test on. Without them a share of each source is held out.
        device: Where a pretrained backbone runs; by default CUDA if present.
        **options: See `TaskOptions`.
    """
    chosen = TaskOptions(**options)
    given = [_Given(inputs, labels, sources)]
    if test:
        chosen.refuse_test_share()
        given.append(_Given(*test))
    if _is_table(inputs):
        return _from_frames(given, chosen, device)
    form = InputForm.of(inputs, num_items(labels))
    arrays = [form.read(each.inputs) for each in given]
    _check_lengths(arrays, given)
    targets = _read_labels(given, chosen, perceptual=getattr(arrays[0], "ndim", 4) > 2)
    source_codes, source_names = _read_sources(given)
    notes = []
    if not targets.known.all():
        notes.append(f"Left out for want of a label: {(~targets.known).sum()} items, first {targets.known.argmin()}")

    whole = arrays[0]
    is_too_wide = isinstance(whole, SparseRows) and whole.shape[1] > MAX_COLUMNS
    if is_too_wide:  # Copies are looked for in these. The model's columns follow from the pool alone.
        form = replace(form, kept=whole.most_used_columns(np.arange(len(whole)), MAX_COLUMNS))
    elif form.columns and not chosen.has_own_network:
        form = replace(form, kept=_honest_columns(inputs, targets, notes))
    if form.kept:
        arrays = [form.read(each.inputs) for each in given]
    encoder = None if chosen.has_own_network or chosen.model in ("mlp", "linear") else _image_layout(arrays[0])
    sides = _sides([encoder.encode(rows) if encoder else rows for rows in arrays], targets, source_codes)
    pool, held = separated_items(chosen, sides, notes)
    if is_too_wide:
        form = replace(form, kept=() if chosen.has_own_network else whole.most_used_columns(pool.ids, MAX_COLUMNS))
        arrays = [form.read(each.inputs) for each in given]
        pool = replace(pool, inputs=arrays[0])
        held = replace(held, inputs=arrays[-1])
        notes.append(f"Inputs: the {arrays[0].shape[1]:,} most used of {whole.shape[1]:,} sparse columns")

    raw = Encoded(encoder, pool.inputs, held.inputs)
    encoded = _with_backbone(raw, arrays, pool, chosen, device) if chosen.takes_features else raw
    named = encoded if chosen.backbone else raw
    task = assemble(chosen, pool, held, source_names, targets.classes, encoded=encoded, raw=named, notes=notes)
    if isinstance(task.model, OwnModel) and len(form.parts) > 1:
        task = replace(task, model=replace(task.model, parts=form.parts))
    return replace(task, input_form=form)


def _sides(arrays: Sequence[Any], targets: Labels, sources: np.ndarray) -> list[Split]:
    """The labelled items of each array. `targets` and `sources` cover the arrays end to end."""
    sides = []
    start = 0
    for rows in arrays:
        own = slice(start, start + len(rows))
        start += len(rows)
        items = Split(rows, targets.values[own], np.arange(len(rows)), sources[own])
        sides.append(items.subset(targets.known[own]))
    return sides


def _honest_columns(frame: pd.DataFrame, targets: Labels, notes: list[str]) -> list[int]:
    """The places of the columns that are neither ids nor the label again, as in a table. Empty if that is all."""
    table = Table(frame.rename(columns=str))
    known = np.flatnonzero(targets.known[: len(frame)])
    if not table.frame.columns.is_unique or len(frame.columns) > MAX_COLUMNS or not len(known):
        return []
    sample = known[sampled_rows(len(known))]
    kinds = without_restatements(table.rows(sample), column_kinds(table, (), {}), targets.values[sample], (), notes)
    ignored = [name for name, kind in kinds.items() if kind == "ignore"]
    if not ignored:
        return []
    notes.append(f"Ignore: {listed(ignored)}")
    return [place for place, name in enumerate(table.frame.columns) if name not in ignored]


def _check_lengths(arrays: Sequence[Any], given: Sequence[_Given]) -> None:
    for rows, each in zip(arrays, given, strict=True):
        num_labels = num_items(each.labels)
        if num_labels != len(rows) or len(each.sources) != len(rows) or not len(rows):
            raise InputError(f"there are {len(rows)} inputs, {num_labels} labels and {len(each.sources)} sources")
    shapes = [tuple(getattr(rows, "shape", ())[1:]) for rows in arrays]
    if all(len(shape) == 1 for shape in shapes) and shapes[0] != shapes[-1]:
        raise InputError(f"the inputs have {shapes[0][0]} columns, and the test inputs {shapes[-1][0]}")


def _read_labels(given: Sequence[_Given], options: TaskOptions, *, perceptual: bool) -> Labels:
    return read_labels(
        [each.labels for each in given],
        options.kind,
        perceptual=perceptual,
        own_model=options.has_own_model,
        own_loss=options.loss is not None,
    )


def _read_sources(given: Sequence[_Given]) -> tuple[np.ndarray, list[str]]:
    values = joined([each.sources for each in given])
    if values.shape[1:] not in ((), (1,)):
        raise InputError(f"give one source per item, not an array of shape {values.shape}")
    codes, names = to_codes(pd.Series(values.ravel()))
    if (codes < 0).any():
        raise InputError(f"item {codes.argmin()} has no source")
    return codes, names


def _is_table(inputs: Any) -> bool:
    """Whether the inputs hold texts, categories or dates, which need a table's encoder."""
    if isinstance(inputs, pd.DataFrame):
        return not all(map(is_numeric_dtype, inputs.dtypes))
    is_column = isinstance(inputs, list | tuple | pd.Series) or (isinstance(inputs, np.ndarray) and inputs.ndim == 1)
    return is_column and isinstance(next(iter(inputs), None), str)


def _from_frames(given: Sequence[_Given], options: TaskOptions, device: str | None) -> Task:
    """The labels and the sources become columns of a table."""
    frames = [_as_frame(each.inputs) for each in given]
    _check_lengths(frames, given)
    kind, labels = _label_cells(_read_labels(given, options, perceptual=True))
    codes, names = _read_sources(given)
    sources = np.array(names)[codes]
    size = len(frames[0])
    source_column = "source"
    if "source" in frames[0] and not np.array_equal(to_known_codes(frames[0]["source"], names), codes[:size]):
        source_column = "sources given"  # An input that merely has this name stays one.
    tables = [
        frame.assign(**{"label": labels[rows], source_column: sources[rows]})
        for frame, rows in zip(frames, [slice(size), slice(size, None)], strict=False)
    ]
    keywords: dict[str, Any] = {each.name: getattr(options, each.name) for each in fields(options)}
    keywords["kind"] = kind
    return task_from_table(
        tables[0],
        source_column=source_column,
        test_data=tables[1] if len(tables) > 1 else None,
        missing_label="",
        device=device,
        **keywords,
    )


def _as_frame(inputs: Any) -> pd.DataFrame:
    if isinstance(inputs, pd.DataFrame):
        return inputs
    return pd.Series(inputs).to_frame(str(getattr(inputs, "name", None) or "text"))


def _label_cells(labels: Labels) -> tuple[str, np.ndarray]:
    """The kind of task, and the labels as a table holds them."""
    values, classes, known = labels
    if classes is None:
        if values.size > len(values):
            raise InputError("to predict several numbers, give inputs that are all numbers")
        kind = "regression"
        cells = values.ravel()
    elif values.ndim > 1:
        kind = MULTI_LABEL
        cells = decode_rows(values, classes)
    else:
        kind = "classification"
        cells = np.array(classes)[values]
    return kind, pd.Series(cells).where(known).to_numpy()


def _image_layout(rows: Any) -> ArrayEncoder | None:
    shape: Any = getattr(rows, "shape", ())
    if len(shape) == 3 and rows.dtype in (np.uint8, torch.uint8):
        return ArrayEncoder("HW")
    if len(shape) == 4:
        _, height, _, channels = shape
        if channels <= MOST_CHANNELS and height > MOST_CHANNELS:
            return ArrayEncoder("HWC")
    return None


def _with_backbone(
    raw: Encoded, arrays: Sequence[Any], pool: Split, options: TaskOptions, device: str | None
) -> Encoded:
    """The features of the backbone that the user named, or of the default one for photographs."""
    first = pool.first_input()
    backbone = options.backbone or photograph_backbone(first, device)
    if not backbone:
        return raw
    if not is_image(first):
        raise InputError(f"unknown model {backbone!r} for these arrays; a pretrained backbone needs images")
    pretrained = ArrayEncoder(getattr(raw.encoder, "layout", "CHW"), backbone)
    features = [pretrained.encode(rows, device) for rows in arrays]
    return Encoded(pretrained, features[0], features[-1])
