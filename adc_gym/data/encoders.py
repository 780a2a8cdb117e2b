"""From a user's data to model inputs. An encoder is fitted on pool inputs and saved with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from PIL import Image

from adc_gym.data.array_images import ArrayImages
from adc_gym.data.cells import to_codes, to_days, to_numbers, to_text
from adc_gym.data.class_names import readable_names
from adc_gym.data.feature_rows import FeatureRows, feature_width
from adc_gym.data.image_backbones import ImageBackbone, NameBackbone
from adc_gym.data.images import ImageColumn, is_image_cell, list_images
from adc_gym.data.questions import QuestionEncoder
from adc_gym.data.ragged import ragged_range
from adc_gym.data.split import Rows
from adc_gym.data.tables import Table, read_table
from adc_gym.data.text_backbones import TextBackbone
from adc_gym.data.tokens import NUM_BUCKETS as NUM_BUCKETS
from adc_gym.data.tokens import NUM_TOKENS, CharacterTokens, WordTokens
from adc_gym.errors import InputError, require_count

MAX_CATEGORIES = 100  # Per column; rarer values share the code of unseen ones.
LARGEST_DEFAULT_SIDE = 64
_DETECTION_SIDE = 320
_NUM_MEASURED_IMAGES = 15


@dataclass(frozen=True)
class Layout:
    """The parts of an encoder's flat vector, in their order. All are 0 for pixels, which are not flat.

    Attributes:
        num_table: Standardised numbers, missing-value flags and one-hot categories.
        num_embedding: A backbone's features, with a mean square of 1.
        num_tokens: Hashed ids below `NUM_BUCKETS`, padded with 0.
    """

    num_table: int = 0
    num_embedding: int = 0
    num_tokens: int = 0


def typical_size(pool: Table, column: str) -> np.ndarray:
    """The median width and height of a few images. A large JPEG counts as smaller, but above 128 pixels."""
    images = ImageColumn(pool, column)
    rows = np.unique(np.linspace(0, len(pool) - 1, _NUM_MEASURED_IMAGES).astype(int))
    return np.median([images.read(row, LARGEST_DEFAULT_SIDE).size for row in rows], axis=0)


def joined_text(table: Table, columns: Sequence[str]) -> Any:
    """Each row's text columns as one string, in an array that takes row numbers."""
    first, *rest = (to_text(table.column(name)).fillna("") for name in columns)
    if rest:
        return first.str.cat([each.array for each in rest], sep=" ").array
    return first.array


@dataclass(frozen=True)
class ImageEncoder:
    """Gives uint8 images of shape (3, height, width), or a backbone's features."""

    column: str
    height: int
    width: int
    backbone: str | None = None

    @classmethod
    def fit(cls, pool: Table, column: str, side: int | None, backbone: str | None) -> "ImageEncoder":
        """Keeps the typical image's shape, with a longer side of `side`; by default its own, up to 64."""
        typical = typical_size(pool, column)
        scale = (side or min(typical.max(), LARGEST_DEFAULT_SIDE)) / typical.max()
        width, height = np.maximum((typical * scale).round(), 1).astype(int).tolist()
        return cls(column, height, width, backbone)

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def layout(self) -> Layout:
        width = feature_width(ImageBackbone(self.backbone, "cpu")) if self.backbone else 0
        return Layout(num_table=0, num_embedding=width, num_tokens=0)

    def encode(self, table: Table, device: str | None) -> Rows:
        images = ImageColumn(table, self.column)
        images.check_files()
        if self.backbone:
            return FeatureRows(ImageBackbone(self.backbone, device), images)
        return Pixels(images, self.width, self.height)

    def name_features(self, class_names: Sequence[object], device: str | None) -> np.ndarray | None:
        """The names in the space and scale of the images' features, shape (classes, num_embedding).

        None unless the backbone is an image-text model and the names say something.
        """
        return _image_name_features(self.backbone, class_names, device)


@dataclass(frozen=True)
class Pixels:
    """Images by id, resized when they are read."""

    images: ImageColumn
    width: int
    height: int

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(ids), 3, self.height, self.width), np.uint8)
        for index, row in enumerate(ids):
            image = self.images.read(row, max(self.width, self.height))
            resized = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
            pixels[index] = np.asarray(resized).transpose(2, 0, 1)
        return pixels


@dataclass(frozen=True)
class TableEncoder:
    """Gives float32 vectors: standardised numbers, missing-value flags, one-hot categories, then text.

    Text is a backbone's features, or else the hashed ids of its words and word pairs, padded with 0.

    Attributes:
        numbers: Per column its `kind`, `form`, `mean`, `spread`, and whether it has a missing-value `flag`.
        categories: Per column the values that get an input of their own.
        decimal: The decimal mark, if the user named it.
        characters: Whether the hashed ids of the text's character n-grams follow, padded with 0.
    """

    numbers: dict[str, dict[str, Any]]
    categories: dict[str, list[str]]
    text: list[str]
    backbone: str | None = None
    decimal: str | None = None
    characters: bool = False

    @classmethod
    def fit(cls, table: Table, pool: np.ndarray, kinds: Mapping[str, str], backbone: str | None) -> "TableEncoder":
        """All statistics come from the rows in `pool`."""
        numbers, categories = {}, {}
        for name, kind in kinds.items():
            if kind in _READERS:
                values, form = _READERS[kind](table, name)
                known = values[pool][~np.isnan(values[pool])]
                mean, spread = (float(known.mean()), float(known.std())) if len(known) else (0.0, 0.0)
                numbers[name] = {
                    "kind": kind,
                    "form": form,
                    "mean": mean,
                    "spread": spread or 1.0,
                    "flag": len(known) < len(pool),
                }
            elif kind == "categorical":
                codes, names = to_codes(table.column(name).iloc[pool])
                common = np.argsort(-np.bincount(codes + 1)[1:], kind="stable")[:MAX_CATEGORIES]
                categories[name] = list(dict.fromkeys(_spelling(names[code]) for code in common))
        text = [name for name, kind in kinds.items() if kind == "text"]
        if backbone and not text:
            raise InputError(f"the pretrained model {backbone!r} needs a text or an image column")
        return cls(numbers, categories, text, backbone, table.decimal)

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories, *self.text]

    @property
    def num_tokens(self) -> int:
        if not self.text:
            return 0
        num_words = 0 if self.backbone else NUM_TOKENS
        num_ngrams = NUM_TOKENS if self.characters else 0
        return num_words + num_ngrams

    @property
    def layout(self) -> Layout:
        num_flags = sum(bool(each["flag"]) for each in self.numbers.values())
        num_one_hot = sum(len(values) for values in self.categories.values())
        width = feature_width(TextBackbone(self.backbone, "cpu")) if self.backbone else 0
        return Layout(len(self.numbers) + num_flags + num_one_hot, width, self.num_tokens)

    def encode(self, table: Table, device: str | None) -> Rows:
        numbers = np.empty((len(table), len(self.numbers)), np.float32)
        for index, (name, each) in enumerate(self.numbers.items()):
            # The limit keeps one wild value from swamping a batch.
            numbers[:, index] = (
                (_READERS[each["kind"]](table, name, each["form"])[0] - each["mean"]) / each["spread"]
            ).clip(-20, 20)
        codes = np.empty((len(table), len(self.categories)), np.int8)
        for index, (name, known) in enumerate(self.categories.items()):
            own, names = to_codes(table.column(name))
            codes[:, index] = np.append(
                pd.Index(known, dtype=object).get_indexer(pd.Index(map(_spelling, names), dtype=object)), -1
            )[own]
        return _Vectors(self, numbers, codes, self._encode_text(table, device))

    def name_features(self, class_names: Sequence[object], device: str | None) -> np.ndarray | None:
        """The names in the space and scale of the texts' features, shape (classes, num_embedding).

        None unless there is a backbone and the names say something.
        """
        names = readable_names(class_names)
        if not self.backbone or names is None:
            return None
        return FeatureRows(TextBackbone(self.backbone, device), names)[np.arange(len(names))]

    def _encode_text(self, table: Table, device: str | None) -> list[Rows]:
        if not self.text:
            return []
        texts = joined_text(table, self.text)
        parts: list[Rows] = []
        if self.backbone:
            parts.append(FeatureRows(TextBackbone(self.backbone, device), texts))
        else:
            parts.append(WordTokens(texts))
        if self.characters:
            parts.append(CharacterTokens(texts))
        return parts


_READERS = {"numeric": to_numbers, "date": to_days}


def _spelling(value: str) -> str:
    """Spreadsheets write TRUE, JSON true and pandas True."""
    return value.capitalize() if value.lower() in ("true", "false") else value


class _Vectors:
    """Keeps categories as codes and expands only the rows asked for."""

    def __init__(self, encoder: TableEncoder, numbers: np.ndarray, codes: np.ndarray, text: list[Rows]) -> None:
        self._numbers, self._codes, self._text = numbers, codes, text
        self._flagged = np.array([each["flag"] for each in encoder.numbers.values()], bool)
        sizes = np.array([len(values) for values in encoder.categories.values()], int)
        self._owners, self._values = np.arange(len(sizes)).repeat(sizes), ragged_range(sizes)

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        numbers = self._numbers[ids]
        missing = np.isnan(numbers)
        parts = [
            np.where(missing, 0, numbers),
            missing[:, self._flagged],
            self._codes[ids][:, self._owners] == self._values,
        ]
        return np.concatenate(parts + [each[ids] for each in self._text], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class ArrayEncoder:
    """Gives images of the `layout` HW, HWC or CHW in the shape (n, C, H, W), as a view, or a backbone's features."""

    layout: str
    backbone: str | None = None

    def encode(self, array: Any, device: str | None = None) -> Any:
        if self.layout == "HW":
            array = array[:, None]
        elif self.layout == "HWC":
            array = array.swapaxes(1, 3).swapaxes(2, 3)
        return FeatureRows(ImageBackbone(self.backbone, device), ArrayImages(array)) if self.backbone else array

    def name_features(self, class_names: Sequence[object], device: str | None) -> np.ndarray | None:
        return _image_name_features(self.backbone, class_names, device)


def _image_name_features(model: str | None, class_names: Sequence[object], device: str | None) -> np.ndarray | None:
    names = readable_names(class_names)
    if not model or names is None:
        return None
    backbone = ImageBackbone(model, device)
    if not backbone.reads_names:
        return None
    return FeatureRows(NameBackbone(backbone), names)[np.arange(len(names))]


ColumnEncoder = ImageEncoder | TableEncoder | QuestionEncoder
Encoder = ColumnEncoder | ArrayEncoder


def fit_encoder(
    table: Table, pool: np.ndarray, kinds: Mapping[str, str], side: int | None, backbone: str | None
) -> ImageEncoder | TableEncoder:
    if side is not None:
        require_count("image_size", side)
    if image := next((name for name, kind in kinds.items() if kind == "image"), None):
        return ImageEncoder.fit(table.rows(pool), image, side, backbone)
    return TableEncoder.fit(table, pool, kinds, backbone)


def square_images(size: int | None) -> ImageEncoder:
    """For detection."""
    require_count("image_size", _DETECTION_SIDE if size is None else size, least=64)
    return ImageEncoder("image", size or _DETECTION_SIDE, size or _DETECTION_SIDE)


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    return {"type": type(encoder).__name__, **asdict(encoder)}


def encoder_from_json(record: Mapping[str, Any]) -> Encoder:
    types: dict[str, Any] = {each.__name__: each for each in get_args(Encoder)}
    return types[record["type"]](**{name: value for name, value in record.items() if name != "type"})


def as_table(encoder: ColumnEncoder, data: Any, encoding: str | None) -> Table:
    """New data given as a DataFrame, a table file, an image folder, or the values of the only input column."""
    first = encoder.columns[0]
    if isinstance(data, str | Path) and Path(data).is_dir():
        data = [Path(data, name) for name in list_images(Path(data))]
    if is_image_cell(data):
        data = [data]
    if not isinstance(data, str | Path | pd.DataFrame):
        cells = list(data)
        records = bool(cells) and isinstance(cells[0], dict) and not is_image_cell(cells[0])
        data = pd.DataFrame(cells) if records else pd.Series(cells, dtype=object).to_frame(first)
    return read_table(data, encoder.columns, encoding=encoding, decimal=getattr(encoder, "decimal", None))
