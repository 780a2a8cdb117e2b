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
from adc_gym.campaign.io import label_studio
from adc_gym.campaign.io.read_labels import LabelReader
from adc_gym.campaign.io.read_pool import SHARED
from adc_gym.campaign.items import Items, fetch
from adc_gym.campaign.store import Store
from adc_gym.data.cells import to_text
from adc_gym.data.images import SUFFIXES, ImageColumn
from adc_gym.data.tables import read_table
from adc_gym.errors import InputError, require_choice
from adc_gym.files import appearing, write_atomically
from adc_gym.spreadsheet import to_csv

FORMATS = {"csv": ".csv", "label-studio": ".json", "cvat": ".zip"}
_OUR_ZIP = b"A batch from adc-gym"
_BROWSERS_SHOW = {"JPEG": ".jpg", "PNG": ".png"}


@contextmanager
def writing(out: str | Path | None, format: str | None) -> Iterator[Callable[[Store, Sequence[int]], list[str]]]:
    """Gives a function that writes items and says what to do next. The file appears after their transaction."""
    if out is None:
        yield lambda store, numbers: []
        return
    path = Path(out).expanduser()
    format = format or next((name for name, suffix in FORMATS.items() if suffix == path.suffix.lower()), "csv")
    require_choice("format", format, FORMATS)
    if path.suffix.lower() != FORMATS[format]:
        raise InputError(
            f"{path} must end in .csv for a table, .json for Label Studio or .zip for CVAT, to suit the format"
        )
    with appearing(path) as file:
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
    if not answers or not all(recording.is_recorded(store, answer) for answer in answers):
        raise InputError(f"{out} exists and may hold labels that were never added; add it, or choose another name")
    if added:
        raise InputError(f"{out} exists, and its column {added[0]!r} would be lost; choose another name")


def _added_columns(store: Store, path: Path) -> list[str]:
    ours = {"item_id", "source", "label", "state", "time", "action", "Unnamed: 0"}
    ours |= {name for (columns,) in store.rows("SELECT columns FROM parts") for name in json.loads(columns)[0]}
    frame = read_table(path, ["item_id", "label"]).frame
    ours |= {"note"} if "action" in frame else set()
    return [
        name
        for name in frame
        if name.removeprefix("'").removesuffix(" (data)") not in ours and to_text(frame[name]).count()
    ]


def with_ids(store: Store, items: Items) -> pd.DataFrame:
    """`item_id`, `source`, and the items' own columns."""
    names = [name for (name,) in store.rows("SELECT name FROM sources ORDER BY number")]
    ours = pd.DataFrame({"item_id": items.ids, "source": [names[source] for source in items.sources]})
    repeated = [
        name for name in ours if name in items.shown and items.shown[name].str.strip().tolist() == ours[name].tolist()
    ]
    theirs = items.shown.drop(columns=repeated)
    clashing = {name: f"{name} (data)" for name in theirs if name.casefold() in (*ours, "label", "state")}
    return pd.concat([ours, theirs.rename(columns=clashing)], axis=1)


def _write(store: Store, numbers: Sequence[int], file: Path, out: Path, format: str) -> list[str]:
    check_replaceable(store, out)
    setup, items = store.setup, fetch(store, sorted(numbers))
    image, table = setup.image_column, with_ids(store, items)
    if format == "csv":
        if image:
            table[image] = [
                cell if isinstance(cell, str) else str(_share(store, items, row))
                for row, cell in enumerate(items.table.frame[image])
            ]
        file.write_bytes(to_csv(table.assign(label=""), mark=True))
        if setup.kind == "detection":
            return ["This table lists the images; their boxes come back as COCO or Label Studio JSON"]
        return ["Fill in the column label. Write skip for an item that cannot be labelled"]
    if format == "cvat":
        if not image:
            raise InputError("CVAT labels images; write this batch as .csv, or as .json for Label Studio")
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _OUR_ZIP
            for row in range(len(table)):
                archive.writestr(*_image_file(items, row))
        return [f"In CVAT, make a task from it with the labels {', '.join(setup.classes)}, and export that as COCO 1.0"]
    config, root = out.with_suffix(".xml"), (store.folder / SHARED).resolve()
    if config.exists() and not config.read_bytes().startswith(b"<View>"):
        raise InputError(f"{config} exists, and the labelling config would replace it; choose another name")
    tasks = table[["item_id", "source"]].to_dict("records")
    for row, task in enumerate(tasks):
        if image:
            task["image"] = label_studio.image_url(
                _share(store, items, row).relative_to(root / label_studio.IMAGES).as_posix()
            )
        else:
            cells = items.shown.iloc[row][list(setup.columns)]
            task["text"] = (
                cells.iloc[0] if len(cells) == 1 else "\n".join(f"{name}: {cell}" for name, cell in cells.items())
            )
    write_atomically(config, label_studio.config(setup))
    file.write_text(json.dumps([{"data": task} for task in tasks], indent=1))
    steps = [f"In Label Studio, use {config} as the labelling config, import the tasks, and export as JSON"]
    return steps + [
        f"For the images, start it with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
        f"and LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root}",
        f"Then add {root / label_studio.IMAGES} to the project as a Local Files source storage, without pressing Sync",
    ] * bool(image)


def _share(store: Store, items: Items, row: int) -> Path:
    name, content = _image_file(items, row)
    path = (store.folder / SHARED).resolve() / label_studio.IMAGES / name
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def _image_file(items: Items, row: int) -> tuple[str, bytes]:
    """A name that leads back to the id, and an image that every tool shows upright."""
    (column,), id = items.table.frame.columns, items.ids[row]  # An image is the only input.
    cell = items.table.frame[column].iloc[row]
    one = ImageColumn(items.table.rows(np.array([row])), column)
    with one.open(0) as image:
        kind, upright = image.format, Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) == 1
    if kind in _BROWSERS_SHOW and upright:
        content = Path(cell).read_bytes() if isinstance(cell, str) else cell
    else:
        kind = "JPEG" if kind in ("JPEG", "MPO") else "PNG"
        one.read(0).save(buffer := io.BytesIO(), kind, quality=95)
        content = buffer.getvalue()
    is_path = isinstance(cell, str) and Path(id).name == Path(cell).name and not {"..", "/"} & {*Path(id).parts}
    name = id if is_path else quote(id, safe="")
    fits = is_path and Image.registered_extensions().get(Path(id).suffix.lower()) == kind
    return name if fits else name + _BROWSERS_SHOW[kind], content
