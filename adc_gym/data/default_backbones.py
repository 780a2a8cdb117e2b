"""Which pretrained model a data set starts from when the user names none."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from torch import Tensor

from adc_gym.data.array_images import are_pixels, is_image
from adc_gym.data.backbones import ENGLISH_MINILM, MULTILINGUAL_MINILM, SIGLIP
from adc_gym.data.image_encoders import ImageEncoder
from adc_gym.data.images import LARGEST_SMALL_SIDE, image_column, is_photograph_size, large_size
from adc_gym.data.language import is_english
from adc_gym.data.table_encoder import TableEncoder, joined_text
from adc_gym.data.tables import Table
from adc_gym.errors import require_count
from adc_gym.hardware import device_name, is_cpu

PHOTOGRAPHS_ON_GPU = SIGLIP
PHOTOGRAPHS_ON_CPU = f"{SIGLIP}@176"  # Three fifths of the cost. Scores held at this size, and fell below it.
_NUM_SAMPLED_TEXTS = 2000


def default_backbone(
    table: Table, pool_rows: np.ndarray, kinds: Mapping[str, str], image_size: int | None, device: str | None
) -> str | None:
    """An image-text model for photographs, a sentence encoder for text, and otherwise None.

    If nine in ten images have at most 64 by 64 pixels' area, their own or by `image_size`, they get None: the CNN sees
    all of such an image. Only the rows in `pool_rows` are looked at, and nothing is downloaded.
    """
    if image := image_column(kinds):
        if _are_small(table.rows(pool_rows), image, image_size):
            return None
        return _for_photographs(device)
    texts = [name for name, kind in kinds.items() if kind == "text"]
    if texts:
        sample = np.random.default_rng(0).permutation(pool_rows)[:_NUM_SAMPLED_TEXTS]
        return ENGLISH_MINILM if is_english(list(joined_text(table.rows(sample), texts))) else MULTILINGUAL_MINILM
    return None


def photograph_backbone(inputs: Tensor, device: str | None) -> str | None:
    """The same for a batch from an array or a Dataset. Floats outside [0, 1] were scaled for some other model."""
    if not is_image(inputs) or not is_photograph_size(inputs.shape[2:]) or not are_pixels(inputs):
        return None
    return _for_photographs(device)


def _for_photographs(device: str | None) -> str:
    return PHOTOGRAPHS_ON_CPU if is_cpu(device_name(device)) else PHOTOGRAPHS_ON_GPU


def _are_small(pool: Table, column: str, image_size: int | None) -> bool:
    if image_size is not None:
        require_count("image_size", image_size)
        if image_size <= LARGEST_SMALL_SIDE:
            return True
    return not is_photograph_size(large_size(pool, column))


def with_backbone(
    encoder: ImageEncoder | TableEncoder, backbone: str | None, *, with_characters: bool
) -> ImageEncoder | TableEncoder:
    """The multilingual model knows few languages well, so the head also gets the text's character n-grams."""
    if isinstance(encoder, TableEncoder):
        return replace(encoder, backbone=backbone, characters=with_characters and backbone == MULTILINGUAL_MINILM)
    return replace(encoder, backbone=backbone)
