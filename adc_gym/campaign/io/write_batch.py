"""Writing a batch for labellers: a CSV, Label Studio's tasks, or a zip of images for CVAT."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from adc_gym.campaign import recording
from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.io import label_studio
from adc_gym.campaign.io.read_labels import LabelReader
from adc_gym.campaign.io.read_pool import SHARED
from adc_gym.campaign.items import Items, fetch
from adc_gym.campaign.store import Store
from adc_gym.data.cells import to_text
from adc_gym.data.images import SUFFIXES, ImageColumn
from adc_gym.data.tables import read_table
from adc_gym.errors import InputError, require_choice
from adc_gym.files import atomic_path, write_atomically
from adc_gym.spreadsheet import to_csv

FORMATS = {"csv": ".csv", "label-studio": ".json", "cvat": ".zip"}
_JPEG_QUALITY = 95
_UPRIGHT = 1  # As an EXIF orientation.
_OUR_ZIP = b"A batch from adc-gym"
_BROWSERS_SHOW = {"JPEG": ".jpg", "PNG": ".png"}


@contextmanager
def batch_writer(out: str | Path | None, format: str | None) -> Iterator[Callable[[Store, Sequence[int]], list[str]]]:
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
            f"{path} must end in .csv for a table, .json for Label Studio or .zip for CVAT, to suit the format"
        )
    with atomic_path(path) as file:
        yield lambda store, numbers: [f"Wrote {path}", *_write(store, numbers, file, path, format)]


def check_replaceable(store: Store, out: Path) -> None:
    """People label in the file that they were given, so one is replaced only if all that it says is recorded."""
    if not out.exists():
        return
    if zipfile.is_zipfile(out):
        with zipfile.ZipFile(out) as archive:
            if archive.comment == _OUR_ZIP and all(name.lower().endswith(SUFFIXES) for name in archive.namelist()):
                return
    try:
        answers = LabelReader(store).read(out)
        added = _added_columns(store, out) if out.suffix.lower() == ".csv" else []
    except InputError as error:
        raise InputError(f"{out} exists and would be lost ({error}); choose another name") from error
    if not answers or not recording.are_recorded(store, answers):
        raise InputError(f"{out} exists and may hold labels that were never added; add it, or choose another name")
    if added:
        raise InputError(f"{out} exists, and its column {added[0]!r} would be lost; choose another name")


def _added_columns(store: Store, path: Path) -> list[str]:
    ours = {"item_id", "source", "label", "state", "time", "action", "Unnamed: 0"}
    for part in store.parts():
        ours.update(part.columns)
    frame = read_table(path, ["item_id", "label"]).frame
    if "action" in frame:  # An export of the history.
        ours.add("note")
    return [
        name
        for name in frame
        if name.removeprefix("'").removesuffix(" (data)") not in ours and to_text(frame[name]).count()
    ]


def with_ids(store: Store, items: Items) -> pd.DataFrame:
    """`item_id`, `source`, and the items' own columns."""
    names = store.source_names()
    ours = pd.DataFrame({"item_id": items.ids, "source": [names[source] for source in items.sources]})
    repeated = [
        name for name in ours if name in items.shown and items.shown[name].str.strip().tolist() == ours[name].tolist()
    ]
    theirs = items.shown.drop(columns=repeated)
    clashing = {name: f"{name} (data)" for name in theirs if name.casefold() in (*ours, "label", "state")}
    return pd.concat([ours, theirs.rename(columns=clashing)], axis=1)


def _write(store: Store, numbers: Sequence[int], file: Path, out: Path, format: str) -> list[str]:
    check_replaceable(store, out)
    items = fetch(store, sorted(numbers))
    if format == "csv":
        return _write_csv(store, items, file)
    if format == "cvat":
        return _write_cvat(store.setup, items, file)
    return _write_label_studio(store, items, file, out.with_suffix(".xml"))


def _write_csv(store: Store, items: Items, file: Path) -> list[str]:
    table = with_ids(store, items)
    image = store.setup.image_column
    if image:
        table[image] = [
            cell if isinstance(cell, str) else str(_share(store, items, row))
            for row, cell in enumerate(items.table.frame[image])
        ]
    file.write_bytes(to_csv(table.assign(label=""), mark=True))
    if store.setup.kind == "detection":
        return ["This table lists the images; their boxes come back as COCO or Label Studio JSON"]
    return ["Fill in the column label. Write skip for an item that cannot be labelled"]


def _write_cvat(setup: Setup, items: Items, file: Path) -> list[str]:
    if not setup.image_column:
        raise InputError("CVAT labels images; write this batch as .csv, or as .json for Label Studio")
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _OUR_ZIP
        for row in range(len(items.ids)):
            name, content = _image_file(items, row)
            archive.writestr(name, content)
    return [f"In CVAT, make a task from it with the labels {', '.join(setup.classes)}, and export that as COCO 1.0"]


def _write_label_studio(store: Store, items: Items, file: Path, config: Path) -> list[str]:
    if config.exists() and not config.read_bytes().startswith(b"<View>"):
        raise InputError(f"{config} exists, and the labelling config would replace it; choose another name")
    setup = store.setup
    root = (store.folder / SHARED).resolve()
    images = root / label_studio.IMAGES
    tasks = with_ids(store, items)[["item_id", "source"]].to_dict("records")
    for row, task in enumerate(tasks):
        if setup.image_column:
            copy = _share(store, items, row)
            task["image"] = label_studio.image_url(copy.relative_to(images).as_posix())
        else:
            task["text"] = _as_text(items.shown.iloc[row][list(setup.columns)])
    write_atomically(config, label_studio.config(setup))
    file.write_text(json.dumps([{"data": task} for task in tasks], indent=1))
    steps = [f"In Label Studio, use {config} as the labelling config, import the tasks, and export as JSON"]
    if setup.image_column:
        steps.append(
            "For the images, start it with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
            f"and LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root}"
        )
        steps.append(f"Then add {images} to the project as a Local Files source storage, without pressing Sync")
    return steps


def _as_text(cells: pd.Series) -> str:
    if len(cells) == 1:
        return cells.iloc[0]
    return "\n".join(f"{name}: {cell}" for name, cell in cells.items())


def _share(store: Store, items: Items, row: int) -> Path:
    name, content = _image_file(items, row)
    path = (store.folder / SHARED).resolve() / label_studio.IMAGES / name
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def _image_file(items: Items, row: int) -> tuple[str, bytes]:
    """A name that leads back to the id, and an image that every tool shows upright."""
    (column,) = items.table.frame.columns  # An image is the only input.
    id = items.ids[row]
    cell = items.table.frame[column].iloc[row]
    one = ImageColumn(items.table.rows(np.array([row])), column)
    with one.open(0) as image:
        kind = image.format
        upright = Image.Image.getexif(image).get(ExifTags.Base.Orientation, _UPRIGHT) == _UPRIGHT
    if kind in _BROWSERS_SHOW and upright:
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
