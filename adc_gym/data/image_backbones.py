"""Pretrained image models by name."""

import io
import json
import re
from importlib.metadata import version
from pathlib import Path

import torch
from PIL import Image

from adc_gym.data.backbones import Backbone, Network, choose_dtype, find_revision, loading
from adc_gym.data.image_networks import (
    PROMPTS,
    ImageTextNetwork,
    TimmNetwork,
    Tower,
    load_image_text,
    load_names,
    load_timm,
)
from adc_gym.data.images import ImageColumn
from adc_gym.errors import InputError
from adc_gym.hardware import device_name

_WITH_SIDE = re.compile(r"(?P<model>.+)@(?P<side>[0-9]+)")
_SIDES = range(16, 2049)


class ImageBackbone(Backbone):
    """A timm name, with or without `timm/`, an image-text model's name on the hub, or a folder with either.

    A name that ends in `@176` runs that model on images of 176 by 176 pixels.

    Attributes:
        model: The name without the size.
        reads_names: Whether it is an image-text model.
    """

    def __init__(self, name: str, device: str | None) -> None:
        self.name = name
        self.device = device_name(device)
        self.model, self.side = _split_name(name)
        is_folder = Path(self.model).is_dir()
        if is_folder:
            self.reads_names = not _is_timm_folder(self.model)
        else:
            self.reads_names = "/" in self.model and not self.model.startswith("timm/")
        self.revision: str | None
        if is_folder or self.reads_names:
            self.revision = find_revision("image", self.model, instead="cnn")
        else:
            self.model = "timm/" + self.model.removeprefix("timm/")
            # A tag after the dot names fixed weights. Without one, each release of timm chooses.
            self.revision = None if "." in self.model else version("timm")

    @property
    def identity(self) -> str:
        return f"images {self.model} {self.revision} {self.side}"

    @property
    def dtype(self) -> torch.dtype:
        return choose_dtype(self.model, self.device)

    def content(self, items: ImageColumn, row: int) -> bytes:
        return image_content(items, row)

    def load(self) -> Network:
        load = load_image_text if self.reads_names else load_timm
        return load(self.model, self.revision, self.side, self.device, self.dtype)

    def tower(self) -> Tower:
        """A copy of its own, in float32."""
        if self.reads_names:
            return ImageTextNetwork(self.model, self.revision, self.side, self.device, torch.float32).tower()
        return TimmNetwork(self.model, self.side, self.device, torch.float32).tower()


class NameBackbone(Backbone):
    """The text tower of an image backbone that `reads_names`."""

    def __init__(self, images: ImageBackbone) -> None:
        self._images = images
        self.name = f"{images.model}-names"
        self.device = images.device

    @property
    def identity(self) -> str:
        return f"names {self._images.model} {self._images.revision} {PROMPTS}"

    @property
    def dtype(self) -> torch.dtype:
        return self._images.dtype

    def content(self, items: list[str], row: int) -> bytes:
        return items[row].encode()

    def load(self) -> Network:
        return load_names(self._images.model, self._images.revision, self._images.load())


def image_content(images: ImageColumn, row: int) -> bytes:
    """All that an image's features depend on, besides the model."""
    return _stored_bytes(images, row) + (repr(list(images.levels)).encode() if images.levels else b"")


def _stored_bytes(images: ImageColumn, row: int) -> bytes:
    """An image's encoded bytes, or its pixels if the table holds it decoded."""
    source = images.source(row)
    if isinstance(source, io.BytesIO):
        return source.getvalue()
    if isinstance(source, Image.Image):
        image = images.read(row)
        return repr(image.size).encode() + image.tobytes()
    try:
        return Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"{source}: not a readable image ({error})") from error


def _split_name(name: str) -> tuple[str, int | None]:
    match = _WITH_SIDE.fullmatch(name)
    if match is None or Path(name).is_dir():
        return name, None
    side = int(match["side"])
    if side not in _SIDES:
        raise InputError(f"the size in {name!r} must lie between {_SIDES[0]} and {_SIDES[-1]} pixels")
    return match["model"], side


def _is_timm_folder(folder: str) -> bool:
    with loading("image", folder, instead="cnn"):
        return "architecture" in json.loads(Path(folder, "config.json").read_bytes())
