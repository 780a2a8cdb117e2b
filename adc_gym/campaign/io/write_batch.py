"""Writing a batch for labellers: a CSV or a workbook, Label Studio's tasks, or a zip of images for CVAT."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.io import label_studio
from adc_gym.campaign.io.ids import CHECK
from adc_gym.campaign.io.item_tables import SUGGESTION, batch_table
from adc_gym.campaign.io.read_pool import SHARED
from adc_gym.campaign.io.replacing import OUR_ZIP, check_replaceable
from adc_gym.campaign.items import Items, fetch
from adc_gym.campaign.labels import skip_word
from adc_gym.campaign.store import Store
from adc_gym.data.deep_images import is_deep
from adc_gym.data.images import ImageColumn
from adc_gym.data.label_sets import list_text
from adc_gym.errors import InputError, require_choice
from adc_gym.files import atomic_path, write_atomically
from adc_gym.spreadsheet import to_csv, to_xlsx

FORMATS = {"csv": ".csv", "xlsx": ".xlsx", "label-studio": ".json", "cvat": ".zip"}
_JPEG_QUALITY = 95
_UPRIGHT = 1  # As an EXIF orientation.
_BROWSERS_SHOW = {"JPEG": ".jpg", "PNG": ".png"}


@contextmanager
def batch_writer(
    out: str | Path | None, format: str | None, *, suggest: bool
) -> Iterator[Callable[[Store, Sequence[int]], list[str]]]:
    """Gives a function that writes items and says what to do next. The file appears after their transaction."""
    if out is None:
        yield lambda store, numbers: []
        return
    path = Path(out).expanduser()
    by_suffix = {suffix: name for name, suffix in FORMATS.items()}
    format = format or by_suffix.get(path.suffix.lower(), "csv")
    require_choice("format", format, FORMATS)
    if path.suffix.lower() != FORMATS[format]:
        raise InputError(
            f"{path} must end in .csv or .xlsx for a table, .json for Label Studio or .zip for CVAT, to suit the format"
        )
    if suggest and format == "cvat":
        raise InputError("a zip of images cannot hold suggestions; write a .json for Label Studio")
    with atomic_path(path) as file:
        yield lambda store, numbers: [f"Wrote {path}", *_write(store, sorted(numbers), file, path, format, suggest)]


def _write(store: Store, numbers: Sequence[int], file: Path, out: Path, format: str, suggest: bool) -> list[str]:
    check_replaceable(store, out)
    items = fetch(store, numbers)
    if format == "cvat":
        return _write_cvat(store.setup, items, file)
    table = batch_table(store, numbers, suggest=suggest)
    notes = [_suggestion_note(table[SUGGESTION])] if suggest else []
    if format == "label-studio":
        suggested = table[SUGGESTION].tolist() if suggest else [None] * len(table)
        return notes + _write_label_studio(store, items, table, suggested, file, out.with_suffix(".xml"))
    if suggest and store.setup.kind == "detection":
        raise InputError("a table cannot show suggested boxes; write a .json for Label Studio")
    return notes + _write_table(store, items, table, file, format)


def _suggestion_note(suggested: pd.Series) -> str:
    if not suggested.count():
        return "No suggestions: there is no model yet, or all these items measure it or are re-checks"
    return f"{suggested.count()} items have a suggestion. The others measure the model or are re-checks"


def _write_table(store: Store, items: Items, table: pd.DataFrame, file: Path, format: str) -> list[str]:
    setup = store.setup
    image = setup.image_column
    if image:
        table[image] = [
            cell if isinstance(cell, str) else str(_share(store, items, row))
            for row, cell in enumerate(items.table.frame[image])
        ]
    skip = skip_word(setup.classes)
    if setup.kind == "multi-label" and SUGGESTION in table:
        table[SUGGESTION] = table[SUGGESTION].map(lambda cell: list_text(cell) if isinstance(cell, list) else cell)
    if format == "csv":
        file.write_bytes(to_csv(table, mark=True))
    elif setup.kind == "classification":
        file.write_bytes(to_xlsx(table.assign(label=""), {"label": [*setup.classes, skip]}))
    else:
        file.write_bytes(to_xlsx(table))
    if setup.kind == "detection":
        return ["This table lists the images; their boxes come back as COCO or Label Studio JSON"]
    if setup.kind == "multi-label":
        return [f"Fill in the column label, with | between classes, [] for no class, or {skip} if it cannot be done"]
    return [f"Fill in the column label. Write {skip} for an item that cannot be labelled"]


def _write_cvat(setup: Setup, items: Items, file: Path) -> list[str]:
    if not setup.image_column:
        raise InputError("CVAT labels images; write this batch as .csv, or as .json for Label Studio")
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = OUR_ZIP
        for row in range(len(items.ids)):
            name, content = _image_file(setup, items, row)
            archive.writestr(name, content)
    return [f"In CVAT, make a task from it with the labels {', '.join(setup.classes)}, and export that as COCO 1.0"]


def _write_label_studio(
    store: Store, items: Items, table: pd.DataFrame, suggested: list[Any], file: Path, config: Path
) -> list[str]:
    setup = store.setup
    steps = _write_config(setup, config)
    root = (store.folder / SHARED).resolve()
    images = root / label_studio.IMAGES
    tasks = []
    for row, data in enumerate(table.filter(["item_id", "source", CHECK]).to_dict("records")):
        if setup.image_column:
            copy = _share(store, items, row)
            data["image"] = label_studio.image_url(copy.relative_to(images).as_posix())
        else:
            data["text"] = _as_text(items.shown.iloc[row][list(setup.columns)])
        tasks.append({"data": data})
        if suggested[row] is not None:
            tasks[-1]["predictions"] = [label_studio.prediction(setup, suggested[row])]
    file.write_text(json.dumps(tasks, indent=1))
    steps.append(f"In Label Studio, use {config} as the labelling config, import the tasks, and export as JSON")
    if setup.image_column:
        steps.append(
            "For the images, start it with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
            f"and LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root}"
        )
        steps.append(f"Then add {images} to the project as a Local Files source storage, without pressing Sync")
    return steps


def _write_config(setup: Setup, path: Path) -> list[str]:
    """Only a config that is still as we wrote it is replaced."""
    if not path.exists() or label_studio.is_our_config(path.read_bytes(), setup):
        write_atomically(path, label_studio.config(setup))
        return []
    if label_studio.asks_our_question(path.read_bytes(), setup):
        return [f"Kept {path} with your changes"]
    raise InputError(f"{path} exists, and the labelling config would replace it; choose another name")


def _as_text(cells: pd.Series) -> str:
    if len(cells) == 1:
        return cells.iloc[0]
    return "\n".join(f"{name}: {cell}" for name, cell in cells.items())


def _share(store: Store, items: Items, row: int) -> Path:
    name, content = _image_file(store.setup, items, row)
    path = (store.folder / SHARED).resolve() / label_studio.IMAGES / name
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def _image_file(setup: Setup, items: Items, row: int) -> tuple[str, bytes]:
    """A name that leads back to the id, and an image that every tool shows upright and in the right shades."""
    (column,) = items.table.frame.columns  # An image is the only input.
    id = items.ids[row]
    cell = items.table.frame[column].iloc[row]
    one = ImageColumn(items.table.rows(np.array([row])), column, setup.encoder.get("levels"))
    with one.open(0) as image:
        kind = image.format
        needs_scaling = bool(one.levels) and is_deep(image)
        upright = Image.Image.getexif(image).get(ExifTags.Base.Orientation, _UPRIGHT) == _UPRIGHT
    if kind in _BROWSERS_SHOW and upright and not needs_scaling:
        content = Path(cell).read_bytes() if isinstance(cell, str) else cell
    else:
        kind = "JPEG" if kind in ("JPEG", "MPO") else "PNG"
        buffer = io.BytesIO()
        one.read(0).save(buffer, kind, quality=_JPEG_QUALITY)
        content = buffer.getvalue()
    stays_inside = {"..", "/"}.isdisjoint(Path(id).parts)
    is_path = isinstance(cell, str) and Path(id).name == Path(cell).name and stays_inside
    name = id if is_path else quote(id, safe="")
    suffix_fits = is_path and Image.registered_extensions().get(Path(id).suffix.lower()) == kind
    if not suffix_fits:
        name += _BROWSERS_SHOW[kind]
    return name, content
