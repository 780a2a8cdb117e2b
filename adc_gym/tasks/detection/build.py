"""Tasks from images with boxes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.boxes.box import BoxRows
from adc_gym.data.boxes.copies import first_copies
from adc_gym.data.boxes.folder import Annotated, labelled_rows, read_boxes
from adc_gym.data.boxes.sources import image_sources
from adc_gym.data.cells import to_codes
from adc_gym.data.encoders import ImageEncoder, square_images
from adc_gym.data.split import Split
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError, require_choice
from adc_gym.tasks.assemble import check_splits, checked_prices, default_budget, split_by_column
from adc_gym.tasks.choosing import own_model
from adc_gym.tasks.detection import hugging_face, torchvision_models
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.task import ModelFactory, Task

# The paper's schedule for its cameras (Appendix B.2). The rate, the batch and the estimate are our choices.
CAMERA_SCHEDULE = {
    "budget": 2500,
    "steps": 30_000,
    "purchase_size": 8,
    "buy_every": 50,
    "thaw_at": 1 / 3,
    "thawed_slowdown": 4,
    "learning_rate": 1e-4,
    "augment": "mirror",
    "refresh_every": 25,
    "subset_size": 32,
}


def task_from_boxes(
    data: str | Path | Annotated,
    *,
    source_pattern: str | None = None,
    source_table: str | Path | pd.DataFrame | None = None,
    test_data: str | Path | None = None,
    image_size: int | None = None,
    **options: Any,
) -> Task:
    """A detection task from a COCO, YOLO or VOC export. docs/detection.md has the rules.

    Args:
        source_pattern: A regular expression that finds the source in a file's name. By default it is the folder.
        source_table: A table of `image` and `source`.
        test_data: A second export to test on.
        image_size: The side of the square that images are stretched to.
        **options: `name`, `model`, `prices` and `test_share`; see `TaskOptions`.
    """
    exports = [
        each if isinstance(each, Annotated) else read_boxes(each, required=True) for each in (data, test_data) if each
    ]
    parts = [each for each in exports if each]
    parts[1:] = [_with_names(each, parts[0].classes) for each in parts[1:]]
    options.setdefault("name", parts[0].table.folder.absolute().name)
    chosen = TaskOptions(**options)
    if chosen.loss or chosen.score or chosen.metric:
        raise InputError("a detector brings its own loss, and is scored by mAP@50")
    notes, tables, boxes = [f"Format: {parts[0].format}"], [], []
    for part in parts:
        rows, remarks = labelled_rows(part)
        if not any(part.boxes[row] for row in np.flatnonzero(rows)):
            raise InputError(f"{part.table.name} has no boxes in COCO, YOLO or VOC form; was the export empty?")
        notes += part.notes + remarks
        tables.append(part.table.rows(rows))
        boxes.append([part.boxes[row] or [] for row in np.flatnonzero(rows)])
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    named = [image_sources(list(table.frame.index), source_pattern, source_table, table.folder) for table in tables]
    codes, names = to_codes(pd.Series([name for own in named for name in own]))
    if len(names) == 1:
        notes.append("There is one source; name several with --source-pattern or --source-table")

    encoder = square_images(image_size)
    splits = [
        Split(encoder.encode(table, None), BoxRows(own, classes), np.arange(len(table)), sources)
        for table, own, sources in zip(tables, boxes, np.split(codes, [len(tables[0])]), strict=False)
    ]
    pool, test = split_by_column(tables[0], "split", splits[0], notes)
    if test_data is not None:
        files = [[os.path.realpath(table.folder / path) for path in table.frame.index] for table in tables]
        pool, test = pool.subset(~pd.Index(files[0]).isin(files[1])[pool.ids]), splits[1]
    elif not len(pool):  # The only subset happens to be called val or test.
        pool, test = test, pool
    if len(test):
        chosen.refuse_test_share()
    else:
        pool, test = _hold_out(chosen, pool, tables[0], notes)
    if len(test) and not any(boxes[-1][id] for id in test.ids):
        raise InputError(f"none of the {len(test)} test images has a box, so they cannot measure a detector")
    return detection_task(
        chosen, tables[0], pool, test, names, Detection(classes=classes), encoder, CAMERA_SCHEDULE, notes
    )


def _hold_out(options: TaskOptions, items: Split, table: Table, notes: list[str]) -> tuple[Split, Split]:
    """Copies of an image go to the side of the first, so that no test image is for sale under another name."""
    firsts = first_copies([table.folder / path for path in table.frame.index[items.ids]])
    is_first = firsts == np.arange(len(items))
    _, test = options.hold_out(items.subset(is_first))
    if not is_first.all():
        if not len(test):
            raise InputError(f"the images of each source in {table.name} are copies of one, so none can be held out")
        notes.append(f"Kept on the same side of the split as their original: {(~is_first).sum()} copies of images")
    is_held = np.isin(items.ids[firsts], test.ids)
    return items.subset(~is_held), items.subset(is_held)


def _with_names(test: Annotated, classes: list[str]) -> Annotated:
    """YOLO test data that lies apart from its data.yaml has only the numbers of its classes."""
    if set(test.classes) & set(classes) or not test.classes:
        return test
    if test.format != "YOLO" or not all(name.isdecimal() and int(name) < len(classes) for name in test.classes):
        raise InputError(f"the test data's classes ({listed(test.classes)}) are none of the pool's ({listed(classes)})")
    boxes = [own and [box._replace(name=classes[int(box.name)]) for box in own] for own in test.boxes]
    return replace(test, boxes=boxes, classes=classes)


def detection_task(
    options: TaskOptions,
    table: Table,
    pool: Split,
    test: Split,
    source_names: Sequence[str],
    objective: Detection,
    encoder: ImageEncoder,
    paper: Mapping[str, Any],
    notes: Sequence[str],
) -> Task:
    check_splits(pool, test, source_names)
    prices = checked_prices(options.prices, source_names)
    model, defaults = detector(options, objective.classes, encoder.height)
    paper_options = replace(options, model=options.model or "ssd300_vgg16")
    paper_model, paper_defaults = detector(paper_options, objective.classes, encoder.height)
    return Task(
        options.name or "data",
        tuple(source_names),
        pool,
        test,
        objective,
        model,
        prices=prices,
        budget=default_budget(len(pool), source_names, prices, usual=500),
        defaults=defaults,
        paper={**paper, "model": paper_model, "defaults": paper_defaults},
        sample_size=100,
        encoder=encoder,
        item_names=table.frame.index,
        notes=(*notes, *hugging_face.class_notes(model, objective.classes)),
    )


def detector(options: TaskOptions, classes: Sequence[str], image_size: int) -> tuple[ModelFactory, dict[str, Any]]:
    """The model, and the settings that suit it. Pretrained weights would not survive the default rule's long steps."""
    if hugging_face.is_named_by(options):
        return hugging_face.architecture(options.model, classes), hugging_face.DEFAULTS
    num_classes = len(classes)
    defaults: dict[str, Any] = {"batch_size": 8, "least_updates": 300, "subset_size": 16}
    if options.model in (None, "light"):
        return Architecture("light-detector", {"num_classes": num_classes}), defaults
    defaults |= {"least_updates": 1000, "update": "mixed", "learning_rate": 3e-4}
    if options.has_own_model:
        return replace(own_model(options.model, {"num_classes": num_classes + 1}, 0), wrapper="own-detector"), defaults
    require_choice("detector", options.model, ["light", *torchvision_models.NAMES, "owner/name", "module:attribute"])
    arguments = {"name": options.model, "num_classes": num_classes, "image_size": image_size}
    return Architecture("named-detector", arguments), defaults | {"thaw_at": 1 / 3}
