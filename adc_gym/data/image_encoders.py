"""From images to model inputs: their pixels at one size, or a pretrained model's features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from adc_gym.data.array_images import ArrayImages
from adc_gym.data.class_names import readable_names
from adc_gym.data.feature_rows import FeatureRows, feature_width
from adc_gym.data.image_backbones import ImageBackbone, NameBackbone
from adc_gym.data.images import LARGEST_SMALL_SIDE, ImageColumn, typical_size
from adc_gym.data.layout import Layout
from adc_gym.data.patches import PatchRows
from adc_gym.data.split import Rows
from adc_gym.data.tables import Table
from adc_gym.errors import require_count

_DETECTION_SIDE = 320
_LEAST_DETECTION_SIDE = 64
_USUAL_BACKBONE_SIDE = 176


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
        scale = (side or min(typical.max(), LARGEST_SMALL_SIDE)) / typical.max()
        width, height = np.maximum((typical * scale).round(), 1).astype(int).tolist()
        return cls(column, height, width, backbone, ImageColumn(pool, column).find_levels())

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def layout(self) -> Layout:
        width = feature_width(ImageBackbone(self.backbone, "cpu")) if self.backbone else 0
        return Layout(num_embedding=width)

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

    def encode(self, table: Table, device: str | None, *, keep: bool = True) -> Rows:
        """`keep` says whether new maps are added to the feature cache."""
        assert self.backbone is not None
        images = ImageColumn(table, self.column, self.levels)
        images.check_files()
        return PatchRows(images, self.backbone, self.height, device, keep=keep)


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


def shrinking(size: Sequence[int] | None, encoder: object) -> list[str]:
    """A note for the user, if images of this width and height are made smaller for the model."""
    if size is None or not isinstance(encoder, ImageEncoder):
        return []
    start = f"Images of {size[0]} x {size[1]} pixels are shrunk to"
    if encoder.backbone and min(size) > _USUAL_BACKBONE_SIDE:
        return [f"{start} the pretrained model's size; for finer detail, pass --model cnn --image-size {max(size)}"]
    if not encoder.backbone and max(size) > max(encoder.width, encoder.height):
        return [f"{start} {encoder.width} x {encoder.height}; for finer detail, pass --image-size {max(size)}"]
    return []


def square_images(pool: Table, size: int | None) -> ImageEncoder:
    """For detection."""
    side = _DETECTION_SIDE if size is None else size
    require_count("image_size", side, least=_LEAST_DETECTION_SIDE)
    return ImageEncoder("image", side, side, levels=ImageColumn(pool, "image").find_levels())
