"""Tasks from images with boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.boxes.box import Box, BoxRows
from adc_gym.data.boxes.folder import Annotated, labelled_rows, read_boxes
from adc_gym.data.boxes.sources import image_groups, image_sources
from adc_gym.data.cells import to_codes
from adc_gym.data.image_encoders import ImageEncoder, PatchEncoder, square_images
from adc_gym.data.patches import DINOV2
from adc_gym.data.split import Split
from adc_gym.data.tables import Table, listed
from adc_gym.errors import InputError, require_choice
from adc_gym.tasks.assemble import check_splits, checked_prices, default_budget
from adc_gym.tasks.choosing import own_model
from adc_gym.tasks.detection import hugging_face, torchvision_models
from adc_gym.tasks.detection.known_classes import class_notes
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.splitting import pool_and_test
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.task import Encoded, ModelFactory, StandIn, Task

DEFAULT_DETECTOR = "dinov2"
PIXEL_DETECTOR = "light"  # It stands in for the default wherever pixels are needed.
MIXTURE_SSD = "mdn-ssd300"
# Each name's builder. These take a `PatchEncoder`'s maps.
PATCH_DETECTORS = {DEFAULT_DETECTOR: "patch-detector", "mdn": "mixture-patches"}

_DEFAULTS = {"batch_size": 8, "least_updates": 300, "subset_size": 16}
# A head on cached maps is cheap enough to look at candidates, and to go on training long after the last purchase.
_PATCH_DEFAULTS = _DEFAULTS | {"least_updates": 800, "stretch": 2, "least_purchase": 8, "picker": "diverse"}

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
_NEED_PIXELS = ("thaw_at", "thawed_slowdown", "augment")


def task_from_boxes(
    data: str | Path | Annotated,
    *,
    source_pattern: str | None = None,
    source_table: str | Path | pd.DataFrame | None = None,
    group_pattern: str | None = None,
    group_column: str | None = None,
    test_data: str | Path | None = None,
    image_size: int | None = None,
    device: str | None = None,
    **options: Any,
) -> Task:
    """A detection task from a COCO, YOLO or VOC export. docs/detection.md has the rules.

    Args:
        source_pattern: A regular expression that finds the source in a file's name. By default it is the folder.
        source_table: A table of `image` and `source`.
        group_pattern: One that finds an image's group, such as its video. A group stays on one side of the split.
        group_column: In its place, the column of `source_table` that holds the group.
        test_data: A second export to test on.
        image_size: The side of the square that images are stretched to.
        device: Where the default detector's frozen backbone runs.
        **options: `name`, `model`, `prices` and `test_share`; see `TaskOptions`.
    """
    exports = [data if isinstance(data, Annotated) else _read(data)]
    if test_data is not None:
        exports.append(_with_names(_read(test_data), exports[0].classes))
    options.setdefault("name", exports[0].table.folder.absolute().name)
    chosen = TaskOptions(**options)
    if chosen.loss or chosen.score or chosen.metric:
        raise InputError("a detector brings its own loss, and is scored by mAP@50")
    notes = [f"Format: {exports[0].format}"]
    labelled = [_labelled(export, notes) for export in exports]
    tables = [table for table, _ in labelled]
    classes = tuple(dict.fromkeys(name for export in exports for name in export.classes))

    sources, source_names = _codes(
        [image_sources(list(table.frame.index), source_pattern, source_table, table.folder) for table in tables]
    )
    if len(source_names) == 1:
        notes.append("There is one source; name several with --source-pattern or --source-table")
    groups = None
    if group_pattern is not None or group_column is not None:
        naming = (group_pattern, group_column, source_pattern, source_table)
        groups, group_names = _codes([image_groups(list(table.frame.index), *naming) for table in tables])
        notes.append(f"Groups: {len(group_names)} ({listed(group_names, 3)})")

    encoder = square_images(tables[0], image_size)
    items = [
        Split(encoder.encode(table, None), BoxRows(boxes, classes), np.arange(len(table)), own_sources)
        for (table, boxes), own_sources in zip(labelled, sources, strict=True)
    ]
    pool, test = pool_and_test(chosen, tables, items, groups, notes)
    _, test_boxes = labelled[-1]
    if len(test) and not any(test_boxes[id] for id in test.ids):
        raise InputError(f"none of the {len(test)} test images has a box, so they cannot measure a detector")
    objective = Detection(classes=classes)
    task = detection_task(chosen, tables[0], pool, test, source_names, objective, encoder, CAMERA_SCHEDULE, notes)
    return with_patches(task, chosen, (tables[0], tables[-1]), device)


def _read(path: str | Path) -> Annotated:
    export = read_boxes(path, required=True)
    assert export is not None
    return export


def _labelled(export: Annotated, notes: list[str]) -> tuple[Table, list[list[Box]]]:
    """The images that have a label, and the boxes of each."""
    is_labelled, remarks = labelled_rows(export)
    boxes = [export.boxes[row] or [] for row in np.flatnonzero(is_labelled)]
    if not any(boxes):
        raise InputError(f"{export.table.name} has no boxes in COCO, YOLO or VOC form; was the export empty?")
    notes += export.notes + remarks
    return export.table.rows(is_labelled), boxes


def _codes(names_by_export: Sequence[Sequence[str]]) -> tuple[list[np.ndarray], list[str]]:
    """Each export's names as codes that all exports share, and the name of each code."""
    codes, names = to_codes(pd.Series([name for own in names_by_export for name in own]))
    ends = np.cumsum([len(own) for own in names_by_export])
    return np.split(codes, ends[:-1]), names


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
    """The task on pixels. Pass it through `with_patches`."""
    check_splits(pool, test, source_names)
    prices = checked_prices(options.prices, source_names)
    model, defaults = detector(
        replace(options, model=options.model or PIXEL_DETECTOR), objective.classes, encoder.height
    )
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
        notes=(*notes, *class_notes(model, objective.classes)),
    )


def with_patches(task: Task, options: TaskOptions, tables: tuple[Table, Table], device: str | None) -> Task:
    """The task on cached maps, unless the user has named a detector that reads pixels.

    Args:
        tables: Those of the pool and of the test images.
    """
    assert isinstance(task.encoder, ImageEncoder)
    name = DEFAULT_DETECTOR if options.model is None else options.model
    encoder = encoder_for(name, task.encoder)
    if not isinstance(encoder, PatchEncoder):
        return task
    pool_inputs = encoder.encode(tables[0], device)
    test_inputs = pool_inputs if tables[1] is tables[0] else encoder.encode(tables[1], device)
    on_patches = task.encoded_as(Encoded(encoder, pool_inputs, test_inputs))
    if options.model is not None:
        paper = {name: value for name, value in task.paper.items() if name not in _NEED_PIXELS}
        return replace(on_patches, paper=paper)
    stand_in = StandIn(task.model, Encoded(task.encoder, task.pool.inputs, task.test.inputs), task.defaults)
    model, defaults = detector(replace(options, model=name), task.objective.classes, encoder.height)
    return replace(on_patches, model=model, defaults=defaults, stand_in=stand_in)


def encoder_for(model: Any, images: ImageEncoder) -> ImageEncoder:
    """It reads images at the size and in the shades that `images` does."""
    if isinstance(model, str) and model in PATCH_DETECTORS:
        return PatchEncoder(images.column, images.height, images.width, DINOV2, images.levels)
    return ImageEncoder(images.column, images.height, images.width, None, images.levels)


def detector(options: TaskOptions, classes: Sequence[Any], image_size: int) -> tuple[ModelFactory, dict[str, Any]]:
    """The model, and the settings that suit it. Pretrained weights would not survive the default rule's long steps."""
    if hugging_face.is_named_by(options):
        return hugging_face.architecture(options.model, classes), _DEFAULTS | hugging_face.TRAINING
    num_classes = len(classes)
    if isinstance(options.model, str) and options.model in PATCH_DETECTORS:
        return Architecture(PATCH_DETECTORS[options.model], {"num_classes": num_classes}), dict(_PATCH_DEFAULTS)
    defaults: dict[str, Any] = dict(_DEFAULTS)
    if options.model == PIXEL_DETECTOR:
        return Architecture("light-detector", {"num_classes": num_classes}), defaults
    defaults |= {"least_updates": 1000, "update": "mixed", "learning_rate": 3e-4}
    if options.has_own_model:
        return replace(own_model(options.model, {"num_classes": num_classes + 1}, 0), wrapper="own-detector"), defaults
    if options.model == MIXTURE_SSD:
        return Architecture("mixture-ssd300", {"num_classes": num_classes}), defaults | {"thaw_at": 1 / 3}
    names = [*PATCH_DETECTORS, PIXEL_DETECTOR, MIXTURE_SSD, *torchvision_models.NAMES]
    require_choice("detector", options.model, [*names, "owner/name", "module:attribute"])
    arguments = {"name": options.model, "num_classes": num_classes, "image_size": image_size}
    return Architecture("named-detector", arguments), defaults | {"thaw_at": 1 / 3}
