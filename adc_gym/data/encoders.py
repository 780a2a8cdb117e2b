"""The encoders, which turn a user's data into model inputs. One is fitted on the pool and saved with the model.

A saved encoder is found again by the name of its class and its fields, so those names are part of the stored formats.
"""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from adc_gym.data.image_encoders import ArrayEncoder, ImageEncoder, PatchEncoder
from adc_gym.data.images import image_column, is_image_cell, is_image_folder, list_images
from adc_gym.data.questions import QuestionEncoder
from adc_gym.data.scaling import ScalingEncoder
from adc_gym.data.table_encoder import TableEncoder
from adc_gym.data.table_files import read_table
from adc_gym.data.tables import Table
from adc_gym.errors import require_count

ColumnEncoder = ImageEncoder | PatchEncoder | TableEncoder | QuestionEncoder
Encoder = ColumnEncoder | ArrayEncoder | ScalingEncoder


def fit_encoder(
    table: Table, pool: np.ndarray, kinds: Mapping[str, str], side: int | None, backbone: str | None
) -> ImageEncoder | TableEncoder:
    if side is not None:
        require_count("image_size", side)
    if image := image_column(kinds):
        return ImageEncoder.fit(table.rows(pool), image, side, backbone)
    return TableEncoder.fit(table, pool, kinds, backbone)


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    return {"type": type(encoder).__name__, **asdict(encoder)}


def encoder_from_json(record: Mapping[str, Any]) -> Encoder:
    types: dict[str, Any] = {each.__name__: each for each in get_args(Encoder)}
    return types[record["type"]](**{name: value for name, value in record.items() if name != "type"})


def as_table(encoder: ColumnEncoder, data: Any, encoding: str | None) -> Table:
    """New data given as a DataFrame, a table file, an image folder, or the values of the only input column."""
    first = encoder.columns[0]
    if is_image_folder(data):
        root = Path(data).expanduser()
        data = [root / name for name in list_images(root)]
    if is_image_cell(data):
        data = [data]
    if not isinstance(data, str | Path | pd.DataFrame):
        cells = list(data)
        records = bool(cells) and isinstance(cells[0], dict) and not is_image_cell(cells[0])
        data = pd.DataFrame(cells) if records else pd.Series(cells, dtype=object).to_frame(first)
    return read_table(data, inputs=encoder.columns, encoding=encoding, decimal=getattr(encoder, "decimal", None))
