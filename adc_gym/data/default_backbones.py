"""Which pretrained model a data set starts from when the user names none."""

from collections.abc import Mapping

import numpy as np

from adc_gym.data.backbones import ENGLISH_MINILM, MULTILINGUAL_MINILM, SIGLIP, backbone_device, is_cpu
from adc_gym.data.encoders import LARGEST_DEFAULT_SIDE, joined_text, typical_size
from adc_gym.data.language import is_english
from adc_gym.data.tables import Table
from adc_gym.errors import require_count

PHOTOGRAPHS_ON_GPU = SIGLIP
PHOTOGRAPHS_ON_CPU = f"{SIGLIP}@176"  # Three fifths of the cost. Scores held at this size, and fell below it.
_NUM_SAMPLED_TEXTS = 2000


def default_backbone(
    table: Table, pool_rows: np.ndarray, kinds: Mapping[str, str], image_size: int | None, device: str | None
) -> str | None:
    """An image-text model for photographs, a sentence encoder for text, and otherwise None.

    Images of at most 64 by 64 pixels' area, their own or by `image_size`, get None: the CNN sees all of
    such an image. Only the rows in `pool_rows` are looked at, and nothing is downloaded.
    """
    images = [name for name, kind in kinds.items() if kind == "image"]
    if images:
        if _are_small(table.rows(pool_rows), images[0], image_size):
            return None
        return PHOTOGRAPHS_ON_CPU if is_cpu(backbone_device(device)) else PHOTOGRAPHS_ON_GPU
    texts = [name for name, kind in kinds.items() if kind == "text"]
    if texts:
        sample = np.random.default_rng(0).permutation(pool_rows)[:_NUM_SAMPLED_TEXTS]
        return ENGLISH_MINILM if is_english(list(joined_text(table.rows(sample), texts))) else MULTILINGUAL_MINILM
    return None


def _are_small(pool: Table, column: str, image_size: int | None) -> bool:
    if image_size is not None:
        require_count("image_size", image_size)
        if image_size <= LARGEST_DEFAULT_SIDE:
            return True
    return bool(typical_size(pool, column).prod() <= LARGEST_DEFAULT_SIDE**2)
