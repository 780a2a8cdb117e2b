"""What an exported model takes, and the encoder that turns it into the inputs that the model was trained on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from adc_gym.data.encoders import as_table
from adc_gym.data.image_backbones import ImageBackbone
from adc_gym.data.image_encoders import ArrayEncoder, ImageEncoder
from adc_gym.data.image_networks import Resizing
from adc_gym.data.images import ImageColumn
from adc_gym.data.scaling import ScalingEncoder
from adc_gym.data.split import as_tensor
from adc_gym.data.table_encoder import TableEncoder
from adc_gym.errors import InputError
from adc_gym.learners.deploy import rows
from adc_gym.learners.deploy.pixels import BackboneFeatures, Resize

_NUM_CHECKED_IMAGES = 12
_NUM_CHECKED_ROWS = 200
_MADE_UP_SIDES = (48, 320)


@dataclass(frozen=True)
class RawInput:
    """An exported model's one input.

    Attributes:
        encoder: From a batch of it to what the predictor takes.
        batches: Some items in this form.
        data: The same items as `predict` takes them.
        free_axes: The names of the axes that may have any length, by their number.
        metadata: What a program must know to make the input.
    """

    name: str
    description: str
    encoder: nn.Module
    batches: list[np.ndarray]
    data: Any
    free_axes: dict[int, str] = field(default_factory=lambda: {0: "items"})
    metadata: dict[str, Any] = field(default_factory=dict)


def raw_input(encoder: Any, data: Any, encoding: str | None) -> RawInput:
    """With the first items of `data`, or else with made-up ones."""
    if isinstance(encoder, ImageEncoder):
        return _images(encoder, data, encoding)
    if isinstance(encoder, TableEncoder):
        return _rows(encoder, data, encoding)
    return _arrays(encoder, data)


def _images(encoder: ImageEncoder, data: Any, encoding: str | None) -> RawInput:
    if data is None:
        images = _made_up_images()
    else:
        column = ImageColumn(as_table(encoder, data, encoding), encoder.column, encoder.levels)
        images = [column.read(row) for row in range(min(len(column), _NUM_CHECKED_IMAGES))]
    steps: list[nn.Module] = [_Step(lambda pixels: pixels.permute(0, 3, 1, 2))]
    if encoder.backbone:
        steps.append(BackboneFeatures(ImageBackbone(encoder.backbone, "cpu").tower()))
    else:
        steps += [Resize(Resizing(encoder.height, encoder.width, "bilinear")), _Step(Tensor.byte)]
    batches = [np.array(image)[None] for image in images]
    axes = {0: "items", 1: "height", 2: "width"}
    return RawInput("pixels", "upright RGB images of any size", nn.Sequential(*steps), batches, images, axes)


def _made_up_images() -> list[Image.Image]:
    """Patches of colour, in several sizes."""
    rng = np.random.default_rng(0)
    patches = rng.integers(256, size=(_NUM_CHECKED_IMAGES, 6, 6, 3), dtype=np.uint8)
    return [Image.fromarray(each).resize(rng.integers(*_MADE_UP_SIDES, 2).tolist()) for each in patches]


def _rows(encoder: TableEncoder, data: Any, encoding: str | None) -> RawInput:
    if encoder.text:
        raise InputError(
            f"this model reads the text in {encoder.text[0]!r}, and an ONNX file cannot split text into tokens; "
            "use adc predict or load_model"
        )
    table = as_table(encoder, rows.made_up(encoder, _NUM_CHECKED_ROWS) if data is None else data, encoding)
    table = table.rows(np.arange(min(len(table), _NUM_CHECKED_ROWS)))
    metadata = {"columns": encoder.columns, "categories": encoder.categories}
    batches = [rows.raw_numbers(encoder, table)]
    return RawInput("rows", rows.describe(encoder), rows.RowEncoder(encoder), batches, table, metadata=metadata)


def _arrays(encoder: Any, data: Any) -> RawInput:
    if not isinstance(data, np.ndarray | Tensor):
        raise InputError("this model takes arrays; give some in one array, or as a .npy file with --data")
    items = as_tensor(data[: _NUM_CHECKED_IMAGES if data.ndim > 2 else _NUM_CHECKED_ROWS]).cpu()
    steps: list[nn.Module] = []
    if isinstance(encoder, ArrayEncoder):
        steps.append(_Step(ArrayEncoder(encoder.layout).encode))
        if encoder.backbone:
            steps.append(BackboneFeatures(ImageBackbone(encoder.backbone, "cpu").tower()))
    elif isinstance(encoder, ScalingEncoder):
        items = torch.as_tensor(data[: len(items)]).cpu()  # With all its digits.
        steps.append(rows.Scale(encoder.scales))
    return RawInput("inputs", "arrays like those given", nn.Sequential(*steps), [items.numpy()], items)


class _Step(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)
