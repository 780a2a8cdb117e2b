"""Loaded image models: timm's, and both towers of an image-text model."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from adc_gym.data.backbones import Network, loading, unit_scale
from adc_gym.data.images import ImageColumn
from adc_gym.errors import InputError
from adc_gym.hardware import is_cpu

PROMPTS = ("a photo of a {}.", "a picture of a {}.", "an image of {}.", "{}")
_CPU_BATCH_SIZE = 4  # Larger is no faster on one thread, and a single image pays for a whole batch.
_GPU_BATCH_SIZE = 64
_TIMM_DRAFT_SIDE = 256  # Saved models were trained on images decoded with it.
_IMAGE_TEXT_TYPES = ("clip", "siglip")


class Resizing(NamedTuple):
    """How an image of any size becomes `height` by `width` pixels: it is scaled, and then its middle is cut out.

    Attributes:
        filter: `bicubic` or `bilinear`.
        keeps_shape: Whether both sides are scaled alike, by what suits the shorter one.
        share: How much of that side the cut takes.
        in_whole_pixels: Whether the scaled size and the place of the cut are rounded.
    """

    height: int
    width: int
    filter: str = "bicubic"
    keeps_shape: bool = False
    share: float = 1
    in_whole_pixels: bool = False


class Tower(NamedTuple):
    """A model in parts, for use in another: `network` takes what `resizing`, `mean` and `spread` make of an image."""

    network: nn.Module
    resizing: Resizing
    mean: Sequence[float]
    spread: Sequence[float]


class _ImageNetwork(Network):
    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self._device = device
        self._dtype = dtype

    def group(self, items: ImageColumn, rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
        return [(rows, _CPU_BATCH_SIZE if is_cpu(self._device) else _GPU_BATCH_SIZE)]

    def embed(self, items: ImageColumn, rows: np.ndarray, batch_size: int) -> np.ndarray:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            images = list(threads.map(partial(self._prepare, items), rows))
        padding = [images[0]] * (batch_size - len(images))
        batch = torch.stack(images + padding).to(self._device, self._dtype)
        return unit_scale(self._forward(batch)[: len(rows)])

    @abstractmethod
    def _prepare(self, images: ImageColumn, row: int) -> Tensor:
        """One image as the model takes it, shape (3, height, width)."""

    @abstractmethod
    def _forward(self, batch: Tensor) -> Tensor: ...


def _square(
    images: ImageColumn, row: int, side: int, mean: Sequence[float], spread: Sequence[float], *, crop: bool
) -> Tensor:
    """An image squeezed or cropped to a square and standardised. A large JPEG is decoded just above that size."""
    image = images.read(row, at_least=side // 2)
    if crop:
        image = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    else:
        image = image.resize((side, side), Image.Resampling.BICUBIC)
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1) / 255
    pixels = pixels - np.array(mean, np.float32)[:, None, None]
    return torch.from_numpy(pixels / np.array(spread, np.float32)[:, None, None])


class TimmNetwork(_ImageNetwork):
    """A timm model without its classifier. Without `side` it takes images as it did in pretraining."""

    def __init__(self, model: str, side: int | None, device: str, dtype: torch.dtype) -> None:
        import timm

        super().__init__(device, dtype)
        with loading("image", model, instead="cnn"):
            source, options = _timm_source(model)
            network: Any = timm.create_model(source, pretrained=True, num_classes=0, **options)
            if side is not None and network.pretrained_cfg.get("fixed_input_size"):
                network.set_input_size(img_size=(side, side))
        self._network = network.eval().to(device, dtype)
        self._config = timm.data.resolve_model_data_config(network)
        self._transform = timm.data.create_transform(**self._config)
        self._side = side
        self.width = network.head_hidden_size

    def _prepare(self, images: ImageColumn, row: int) -> Tensor:
        if self._side is None:
            return self._transform(images.read(row, at_least=_TIMM_DRAFT_SIDE))
        return _square(images, row, self._side, self._config["mean"], self._config["std"], crop=False)

    def _forward(self, batch: Tensor) -> Tensor:
        return self._network(batch)

    def tower(self) -> Tower:
        config = self._config
        if self._side is not None:
            return Tower(self._network, Resizing(self._side, self._side), config["mean"], config["std"])
        _, height, width = config["input_size"]
        keeps_shape = config["crop_mode"] != "squash"
        resizing = Resizing(height, width, config["interpolation"], keeps_shape, config["crop_pct"], True)
        return Tower(self._network, resizing, config["mean"], config["std"])


def _timm_source(model: str) -> tuple[str, dict[str, Any]]:
    """timm's name for a model, and the options that keep it from falling back on pickled weights."""
    import timm

    if Path(model).is_dir():
        if not Path(model, "model.safetensors").is_file():
            raise FileNotFoundError("the folder has no model.safetensors")
        return f"local-dir:{model}", {}
    name = model.removeprefix("timm/")
    config = timm.models.get_pretrained_cfg(name)
    if config is None:
        return name, {}  # timm will say that it is unknown.
    if not config.hf_hub_id:
        raise FileNotFoundError("it has no safetensors weights")
    is_open_clip = "open_clip" in (config.hf_hub_filename or "")
    file = "open_clip_model.safetensors" if is_open_clip else "model.safetensors"
    return name, {"pretrained_cfg_overlay": {"hf_hub_filename": file}}


class ImageTextNetwork(_ImageNetwork):
    """A model of the SigLIP or CLIP family, which embeds images and the names of things in one space."""

    def __init__(self, model: str, revision: str | None, side: int | None, device: str, dtype: torch.dtype) -> None:
        from transformers import AutoConfig, AutoImageProcessor, AutoModel

        super().__init__(device, dtype)
        options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        with loading("image", model, instead="cnn"):
            config = AutoConfig.from_pretrained(model, **options)
            if config.model_type not in _IMAGE_TEXT_TYPES:
                raise InputError(
                    f"{model!r} is a {config.model_type} model; for images give a SigLIP or CLIP model, "
                    "a timm name, or --model cnn"
                )
            vision = config.vision_config
            if side is not None and side % vision.patch_size:
                raise InputError(f"{model!r} takes sizes that are multiples of {vision.patch_size}, not {side}")
            self._processor = AutoImageProcessor.from_pretrained(model, **options)
            network = AutoModel.from_pretrained(model, dtype=dtype, use_safetensors=True, **options)
        self._side = side or vision.image_size
        if self._side != vision.image_size:
            _resize_positions(network.vision_model.embeddings, self._side)
        self.network = network.eval().to(device)
        self.width = config.projection_dim if config.model_type == "clip" else vision.hidden_size

    def _prepare(self, images: ImageColumn, row: int) -> Tensor:
        processor = self._processor
        crop = bool(getattr(processor, "do_center_crop", False))
        return _square(images, row, self._side, processor.image_mean, processor.image_std, crop=crop)

    def _forward(self, batch: Tensor) -> Tensor:
        return self.network.get_image_features(pixel_values=batch).pooler_output

    def tower(self) -> Tower:
        processor = self._processor
        resizing = Resizing(self._side, self._side, keeps_shape=bool(getattr(processor, "do_center_crop", False)))
        return Tower(_ImageFeatures(self.network), resizing, processor.image_mean, processor.image_std)


class _ImageFeatures(nn.Module):
    """An image-text model without its text tower."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.vision = network.vision_model
        self.projection = getattr(network, "visual_projection", nn.Identity())

    def forward(self, batch: Tensor) -> Tensor:
        return self.projection(self.vision(pixel_values=batch).pooler_output)


def _resize_positions(embeddings: Any, side: int) -> None:
    """Interpolate the learnt positions to the grid of another image size, corner on corner."""
    old = embeddings.position_embedding.weight.detach()
    old_grid = math.isqrt(embeddings.num_patches)
    new_grid = side // embeddings.patch_size
    num_class_tokens = len(old) - embeddings.num_patches
    planes = old[num_class_tokens:].T.reshape(1, -1, old_grid, old_grid).float()
    planes = nn.functional.interpolate(planes, (new_grid, new_grid), mode="bicubic", align_corners=True)
    new = torch.cat([old[:num_class_tokens], planes[0].flatten(1).T.to(old.dtype)])
    embeddings.position_embedding = nn.Embedding.from_pretrained(new)
    embeddings.position_ids = torch.arange(len(new))[None]
    embeddings.image_size = side


class NameNetwork(Network):
    """An image-text model's text tower. A name's features are the mean over `PROMPTS`."""

    def __init__(self, model: str, revision: str | None, towers: ImageTextNetwork) -> None:
        from transformers import AutoTokenizer

        with loading("image", model, instead="cnn"):
            self._tokenizer = AutoTokenizer.from_pretrained(model, revision=revision, trust_remote_code=False)
        self._network = towers.network
        self.width = towers.width

    def group(self, items: Sequence[str], rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
        return [(rows, 1)]

    def embed(self, items: Sequence[str], rows: np.ndarray, batch_size: int) -> np.ndarray:
        (row,) = rows
        tokens = self._tokenizer(
            [prompt.format(items[row].lower()) for prompt in PROMPTS],
            padding="max_length",  # SigLIP reads the last position, so it needs the padding of its pretraining.
            max_length=self._network.config.text_config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        )
        features = self._network.get_text_features(input_ids=tokens["input_ids"].to(self._network.device))
        directions = nn.functional.normalize(features.pooler_output.float())
        return unit_scale(directions.mean(0, keepdim=True))


@cache
def load_timm(model: str, revision: str | None, side: int | None, device: str, dtype: torch.dtype) -> TimmNetwork:
    """`revision` only tells a changed folder from the one that was loaded before."""
    return TimmNetwork(model, side, device, dtype)


load_image_text = cache(ImageTextNetwork)
load_names = cache(NameNetwork)
