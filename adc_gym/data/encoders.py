"""From a user's data to model inputs. An encoder is fitted on pool inputs and saved with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from PIL import Image

from adc_gym.data.array_images import ArrayImages
from adc_gym.data.cells import to_codes, to_days, to_known_codes, to_numbers, to_text
from adc_gym.data.class_names import readable_names
from adc_gym.data.feature_rows import FeatureRows, feature_width
from adc_gym.data.image_backbones import ImageBackbone, NameBackbone
from adc_gym.data.images import ImageColumn, is_image_cell, is_image_folder, list_images
from adc_gym.data.patches import PatchRows
from adc_gym.data.questions import QuestionEncoder
from adc_gym.data.ragged import ragged_range
from adc_gym.data.scaling import LARGEST_SCORE, ScalingEncoder, fit_scale, num_scaled, scaled
from adc_gym.data.split import Rows
from adc_gym.data.tables import Table, read_table
from adc_gym.data.text_backbones import TextBackbone
from adc_gym.data.tokens import NUM_BUCKETS as NUM_BUCKETS
from adc_gym.data.tokens import NUM_TOKENS, CharacterTokens, WordTokens, with_emoji_named
from adc_gym.data.vectors import LEAST_EMBEDDING, fit_vector_scale, to_vectors
from adc_gym.errors import InputError, require_count

MAX_CATEGORIES = 100  # Per column; rarer values share the code of unseen ones.
LARGEST_DEFAULT_SIDE = 64
_DETECTION_SIDE = 320
_USUAL_BACKBONE_SIDE = 176
_NUM_MEASURED_IMAGES = 15
_LISTS_SAMPLED = 5000


@dataclass(frozen=True)
class Layout:
    """The parts of an encoder's flat vector, in their order. All are 0 for pixels, which are not flat.

    Attributes:
        num_table: Standardised numbers, missing-value flags and one-hot categories.
        num_embedding: Columns of embeddings and a backbone's features, with a mean square of 1.
        num_tokens: Hashed ids below `NUM_BUCKETS`, padded with 0.
    """

    num_table: int = 0
    num_embedding: int = 0
    num_tokens: int = 0


def typical_size(pool: Table, column: str) -> np.ndarray:
    """The median width and height of a few images."""
    images = ImageColumn(pool, column)
    rows = np.unique(np.linspace(0, len(pool) - 1, _NUM_MEASURED_IMAGES).astype(int))
    return np.median([images.size(row) for row in rows], axis=0)


def joined_text(table: Table, columns: Sequence[str]) -> Any:
    """Each row's text columns as one string, in an array that takes row numbers."""
    first, *rest = (to_text(table.column(name)).fillna("") for name in columns)
    if rest:
        return first.str.cat([each.array for each in rest], sep=" ").array
    return first.array


@dataclass(frozen=True)
class ImageEncoder:
    """Gives uint8 images of shape (3, height, width), or a backbone's features. `levels` is `ImageColumn`'s."""

    column: str
    height: int
    width: int
    backbone: str | None = None
    levels: list[float] | None = None

    @classmethod
    def fit(cls, pool: Table, column: str, side: int | None, backbone: str | None) -> "ImageEncoder":
        """Keeps the typical image's shape, with a longer side of `side`; by default its own, up to 64."""
        typical = typical_size(pool, column)
        scale = (side or min(typical.max(), LARGEST_DEFAULT_SIDE)) / typical.max()
        width, height = np.maximum((typical * scale).round(), 1).astype(int).tolist()
        return cls(column, height, width, backbone, ImageColumn(pool, column).find_levels())

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def layout(self) -> Layout:
        width = feature_width(ImageBackbone(self.backbone, "cpu")) if self.backbone else 0
        return Layout(num_table=0, num_embedding=width, num_tokens=0)

    def encode(self, table: Table, device: str | None) -> Rows:
        images = ImageColumn(table, self.column, self.levels)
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
class PatchEncoder(ImageEncoder):
    """For detection. Gives the maps of `adc_gym.data.patches`, of images stretched to a square."""

    def encode(self, table: Table, device: str | None) -> Rows:
        assert self.backbone is not None
        images = ImageColumn(table, self.column)
        images.check_files()
        return PatchRows(images, self.backbone, self.height, device)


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
    """Gives float32 vectors: standardised numbers, missing-value flags, one-hot categories, lists of numbers, text.

    Text is a backbone's features, or else the hashed ids of its words and word pairs, padded with 0.

    Attributes:
        numbers: Per column its `kind`, `form`, what `fit_scale` gives, and whether it has a missing-value `flag`.
        categories: Per column the values that get an input of their own.
        decimal: The decimal mark, if the user named it.
        characters: Whether the hashed ids of the text's character n-grams follow, padded with 0.
        vectors: Per column of lists what `fit_vector_scale` gives. Short lists come before embeddings.
        names_emoji: Whether each emoji is read as its name.
    """

    numbers: dict[str, dict[str, Any]]
    categories: dict[str, list[str]]
    text: list[str]
    backbone: str | None = None
    decimal: str | None = None
    characters: bool = False
    vectors: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    names_emoji: bool = False

    @classmethod
    def fit(cls, table: Table, pool: np.ndarray, kinds: Mapping[str, str], backbone: str | None) -> "TableEncoder":
        """All statistics come from the rows in `pool`."""
        numbers = {}
        categories = {}
        vectors = {}
        for name, kind in kinds.items():
            if kind in _READERS:
                values, form = _READERS[kind](table, name)
                values = values[pool]
                known = values[~np.isnan(values)]
                numbers[name] = {"kind": kind, "form": form, **fit_scale(known), "flag": len(known) < len(pool)}
            elif kind == "embedding":
                vectors[name] = fit_vector_scale(to_vectors(table.rows(pool[:: len(pool) // _LISTS_SAMPLED + 1]), name))
            elif kind == "categorical":
                codes, names = to_codes(table.column(name).iloc[pool])
                common = np.argsort(-np.bincount(codes + 1)[1:], kind="stable")[:MAX_CATEGORIES]
                categories[name] = [names[code] for code in common]
        text = [name for name, kind in kinds.items() if kind == "text"]
        if backbone and not text:
            raise InputError(f"the pretrained model {backbone!r} needs a text or an image column")
        by_length = dict(sorted(vectors.items(), key=lambda pair: len(pair[1]["mean"])))
        return cls(numbers, categories, text, backbone, table.decimal, vectors=by_length, names_emoji=True)

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories, *self.vectors, *self.text]

    @property
    def num_tokens(self) -> int:
        if not self.text:
            return 0
        num_words = 0 if self.backbone else NUM_TOKENS
        num_ngrams = NUM_TOKENS if self.characters else 0
        return num_words + num_ngrams

    @property
    def layout(self) -> Layout:
        num_numbers = sum(num_scaled(each) + each["flag"] for each in self.numbers.values())
        num_one_hot = sum(len(values) for values in self.categories.values())
        lengths = [len(each["mean"]) for each in self.vectors.values()]
        num_short = sum(length for length in lengths if length < LEAST_EMBEDDING)
        width = feature_width(TextBackbone(self.backbone, "cpu")) if self.backbone else 0
        return Layout(num_numbers + num_one_hot + num_short, sum(lengths) - num_short + width, self.num_tokens)

    def encode(self, table: Table, device: str | None) -> Rows:
        numbers = np.empty((len(table), sum(map(num_scaled, self.numbers.values()))), np.float32)
        flagged: list[bool] = []
        for name, each in self.numbers.items():
            for index, column in enumerate(scaled(_READERS[each["kind"]](table, name, each["form"])[0], each)):
                numbers[:, len(flagged)] = column
                flagged.append(each["flag"] and index == 0)
        codes = np.empty((len(table), len(self.categories)), np.int8)
        for index, (name, known) in enumerate(self.categories.items()):
            codes[:, index] = to_known_codes(table.column(name), known)
        lists = [_scaled_lists(table, name, each) for name, each in self.vectors.items()]
        return _Vectors(self, numbers, np.array(flagged, bool), codes, [*lists, *self._encode_text(table, device)])

    def name_features(self, class_names: Sequence[object], device: str | None) -> np.ndarray | None:
        """The names in the space and scale of the texts' features, shape (classes, num_embedding).

        None unless a backbone gives all the embeddings and the names say something.
        """
        names = readable_names(class_names)
        if not self.backbone or self.vectors or names is None:
            return None
        return FeatureRows(TextBackbone(self.backbone, device), names)[np.arange(len(names))]

    def _encode_text(self, table: Table, device: str | None) -> list[Rows]:
        if not self.text:
            return []
        texts = joined_text(table, self.text)
        if self.names_emoji:
            texts = with_emoji_named(pd.Series(texts)).array
        parts: list[Rows] = []
        if self.backbone:
            parts.append(FeatureRows(TextBackbone(self.backbone, device), texts))
        else:
            parts.append(WordTokens(texts))
        if self.characters:
            parts.append(CharacterTokens(texts))
        return parts


_READERS = {"numeric": to_numbers, "date": to_days}


def _scaled_lists(table: Table, name: str, scale: Mapping[str, list[float]]) -> np.ndarray:
    """A missing list is the mean."""
    vectors = to_vectors(table, name, len(scale["mean"]))
    vectors -= scale["mean"]
    vectors /= scale["spread"]
    return np.nan_to_num(vectors, copy=False).clip(-LARGEST_SCORE, LARGEST_SCORE, out=vectors)


class _Vectors:
    """Keeps categories as codes and expands only the rows asked for."""

    def __init__(
        self, encoder: TableEncoder, numbers: np.ndarray, flagged: np.ndarray, codes: np.ndarray, rest: list[Rows]
    ) -> None:
        self._numbers = numbers
        self._flagged = flagged
        self._codes = codes
        self._rest = rest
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
        return np.concatenate(parts + [each[ids] for each in self._rest], axis=1, dtype=np.float32)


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


ColumnEncoder = ImageEncoder | PatchEncoder | TableEncoder | QuestionEncoder
Encoder = ColumnEncoder | ArrayEncoder | ScalingEncoder


def fit_encoder(
    table: Table, pool: np.ndarray, kinds: Mapping[str, str], side: int | None, backbone: str | None
) -> ImageEncoder | TableEncoder:
    if side is not None:
        require_count("image_size", side)
    if image := next((name for name, kind in kinds.items() if kind == "image"), None):
        return ImageEncoder.fit(table.rows(pool), image, side, backbone)
    return TableEncoder.fit(table, pool, kinds, backbone)


def shrinking(size: Sequence[int] | None, encoder: Encoder | None) -> list[str]:
    """A note for the user, if images of this width and height are made smaller for the model."""
    if size is None or not isinstance(encoder, ImageEncoder):
        return []
    start = f"Images of {size[0]} x {size[1]} pixels are shrunk to"
    if encoder.backbone and min(size) > _USUAL_BACKBONE_SIDE:
        return [f"{start} the pretrained model's size; for finer detail, pass --model cnn --image-size {max(size)}"]
    if not encoder.backbone and max(size) > max(encoder.width, encoder.height):
        return [f"{start} {encoder.width} x {encoder.height}; for finer detail, pass --image-size {max(size)}"]
    return []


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
    if is_image_folder(data):
        data = [Path(data, name) for name in list_images(Path(data))]
    if is_image_cell(data):
        data = [data]
    if not isinstance(data, str | Path | pd.DataFrame):
        cells = list(data)
        records = bool(cells) and isinstance(cells[0], dict) and not is_image_cell(cells[0])
        data = pd.DataFrame(cells) if records else pd.Series(cells, dtype=object).to_frame(first)
    return read_table(data, inputs=encoder.columns, encoding=encoding, decimal=getattr(encoder, "decimal", None))
