"""A saved model's answers for a file or a folder, as a table with a row per item."""

import copy
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.cells import to_numbers
from adc_gym.data.encoders import ColumnEncoder, as_table
from adc_gym.data.image_encoders import ArrayEncoder, ImageEncoder
from adc_gym.data.images import ImageColumn, is_image_cell, is_image_folder, list_images
from adc_gym.data.parsing import parsing
from adc_gym.data.table_files import read_table
from adc_gym.data.tables import Table
from adc_gym.errors import InputError
from adc_gym.files import atomic_path
from adc_gym.learners.saved import TrainedModel
from adc_gym.spreadsheet import to_csv, to_xlsx

PREDICTION = "prediction"
SUFFIXES = (".csv", ".xlsx", ".parquet", ".jsonl")
_LUMA = (0.299, 0.587, 0.114)  # How Pillow turns RGB into grey.


def prediction_table(model: TrainedModel, path: Path, encoding: str | None = None) -> pd.DataFrame:
    """The items' own columns, their `prediction`, and for classes each one's probability."""
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    shown, data = _read(model, path, encoding)
    if isinstance(data, Table) and not isinstance(model.encoder, ColumnEncoder):
        model, data = _on_image_files(model, data)
    answers: dict[str, Any] = {}
    if model.kind == "detection":
        answers[PREDICTION] = model.boxes(data)
    else:
        outputs = model.outputs(data)
        predicted = model.to_predictions(outputs)
        answers[PREDICTION] = predicted.tolist() if predicted.ndim > 1 else predicted
        if model.classes:
            probabilities = model.to_probabilities(outputs).numpy()
            answers |= {f"probability {name}": probabilities[:, code] for code, name in enumerate(model.classes)}
    theirs = shown.rename(columns={name: f"{name} (data)" for name in answers}).reset_index(drop=True)
    return pd.concat([theirs, pd.DataFrame(answers)], axis=1)


def check_replaceable(out: Path, data: Path) -> None:
    """Only earlier predictions are replaced."""
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{out} must end in one of {', '.join(SUFFIXES)}")
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent}")
    if not out.exists() or not out.stat().st_size:
        return
    if out.resolve() == data.resolve() or PREDICTION not in read_table(out, [PREDICTION]).frame:
        raise InputError(f"{out} exists and is the data or holds no predictions; choose another name")


def write_predictions(table: pd.DataFrame, out: Path) -> None:
    """In a .csv or a workbook, a list is JSON."""
    suffix = out.suffix.lower()
    if suffix in (".csv", ".xlsx") and isinstance(table[PREDICTION].iloc[0], list):
        table = table.assign(**{PREDICTION: [json.dumps(cell, ensure_ascii=False) for cell in table[PREDICTION]]})
    with atomic_path(out) as file:
        if suffix == ".parquet":
            table.to_parquet(file, index=False)
        elif suffix == ".jsonl":
            table.to_json(file, orient="records", lines=True, date_format="iso", double_precision=15)
        else:
            file.write_bytes(to_csv(table, mark=True) if suffix == ".csv" else to_xlsx(table))


def read_array(path: Path) -> np.ndarray:
    with parsing(path, "a .npy file of numbers"):
        return np.load(path, allow_pickle=False)


def _read(model: TrainedModel, path: Path, encoding: str | None) -> tuple[pd.DataFrame, Any]:
    """The columns to show, and the data as the model takes it."""
    encoder: Any = model.encoder
    takes_columns = isinstance(model.encoder, ColumnEncoder)
    if path.suffix.lower() == ".npy" and not takes_columns:
        array = read_array(path)
        return pd.DataFrame({"row": np.arange(len(array))}), array
    if is_image_cell(path) or is_image_folder(path):
        if takes_columns and not isinstance(encoder, ImageEncoder):
            raise InputError(f"this model takes a table with the columns {', '.join(encoder.columns)}, not images")
        folder, names = (path, list_images(path)) if path.is_dir() else (path.parent, [path.name])
        frame = pd.DataFrame({encoder.column if takes_columns else "image": names})
        return frame, Table(frame, str(path), folder)
    if takes_columns:
        table = as_table(encoder, path, encoding)
        return _plain_columns(table), table
    table = read_table(path, encoding=encoding)
    columns = list(model.input_form.columns or table.frame.columns)
    return table.frame, pd.DataFrame({name: to_numbers(table, name)[0] for name in columns})


def _plain_columns(table: Table) -> pd.DataFrame:
    """An image that the table holds itself is shown by its name or row, and other nested columns are left out."""
    shown = {}
    for name, column in table.frame.items():
        first = next(iter(column.dropna().iloc[:1]), None)
        if not isinstance(first, list | dict | bytes | np.ndarray):
            shown[name] = column.array
        elif is_image_cell(first):
            images = ImageColumn(table, name)
            shown[name] = [images.name(row) for row in range(len(images))]
    return pd.DataFrame(shown, index=range(len(table)))


def _on_image_files(model: TrainedModel, table: Table) -> tuple[TrainedModel, Any]:
    """A model that was trained on arrays of images, and the files in a form that it takes."""
    backbone = getattr(model.encoder, "backbone", None)
    if not backbone and not model.image_shape:
        raise InputError("this model was trained on arrays; give a .npy file, or a table of numbers")
    model = copy.copy(model)
    if backbone:
        model.encoder = ImageEncoder("image", 0, 0, backbone)
        return model, table
    channels, height, width = model.image_shape
    pixels = ImageEncoder("image", height, width).encode(table, None)[np.arange(len(table))]
    if channels == 1:
        pixels = np.tensordot(_LUMA, pixels, (0, 1)).round().astype(np.uint8)[:, None]
    model.encoder = ArrayEncoder("CHW")
    return model, pixels
