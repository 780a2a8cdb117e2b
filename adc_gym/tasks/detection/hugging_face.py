"""A trained detector of the DETR family, by its Hugging Face name or from a folder.

The network keeps its own class layer. Ours lies beside it and starts from zero, so that a class which the network knows
starts with exactly the network's score. The loss follows Carion et al. (2020), with a yes or no for each class.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torchvision.ops import box_convert, generalized_box_iou_loss

from adc_gym.data.backbones import loading
from adc_gym.data.boxes.box import CLASS, CORNERS, SCORE
from adc_gym.errors import InputError
from adc_gym.tasks.detection.cells import surest_pairs
from adc_gym.tasks.detection.detector import MOST_DETECTIONS, Detector, padded
from adc_gym.tasks.detection.known_classes import match_classes
from adc_gym.tasks.detection.scores import learnt
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.options import TaskOptions

# Only our class layer trains at this rate. The network's own weights take the gentler one of thawed weights.
TRAINING = {"update": "mixed", "learning_rate": 1e-3, "thaw_at": 1 / 3}
FAMILIES = (
    "conditional_detr",
    "d_fine",
    "deformable_detr",
    "detr",
    "rt_detr",
    "rt_detr_v2",
    "table-transformer",
    "yolos",
)
# A configuration could otherwise name an attention kernel to download.
_NO_REMOTE_CODE: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": "eager"}

_PRIOR = -4.0  # The logit that a new class starts from.
_NEW_CLASS_PACE = 4  # A new class learns this much faster than a known one, which long steps would only disturb.
_LEAST_SCORE = 0.02
_DISTANCE_WEIGHT = 5
_OVERLAP_WEIGHT = 2
_UNMATCHED_WEIGHT = 0.1  # Of a query that should find nothing, as most should.


def is_named_by(options: TaskOptions) -> bool:
    """A name on the hub has an owner and a slash, and so has a path such as ./detector."""
    return "/" in (options.backbone or "")


def architecture(name: str, classes: Sequence[str]) -> Architecture:
    """It holds the whole configuration, so that a saved model opens without the hub. No weights are fetched yet."""
    from transformers import AutoConfig, AutoImageProcessor  # It takes seconds.

    with loading("detection", name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type not in FAMILIES:
            raise InputError(
                f"{name} is a {config.model_type} model; the detectors that work are {', '.join(FAMILIES)}"
            )
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        mean, spread = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
    arguments = {
        "name": name,
        "config": json.loads(config.to_json_string(use_diff=False)),
        "matches": match_classes(classes, config.id2label or {}),
        "mean": np.ravel(mean).tolist(),
        "spread": np.ravel(spread).tolist(),
    }
    return Architecture("hugging-face-detector", arguments)


class _Queries(NamedTuple):
    """Each of the network's queries proposes one object."""

    boxes: Tensor  # (n, queries, 4): corners, as shares of the image.
    logits: Tensor  # (n, queries, classes)
    states: Tensor  # (n, queries, width)


class HuggingFaceDetector(Detector):
    """`matches` gives each of the task's classes its number in the network, or None if it is new."""

    def __init__(
        self, name: str, config: dict[str, Any], matches: list[int | None], mean: list[float], spread: list[float]
    ) -> None:
        super().__init__()
        from transformers import CONFIG_MAPPING, AutoModelForObjectDetection

        self.name = name
        with loading("detection", name):
            settings = CONFIG_MAPPING[config["model_type"]].from_dict(config)
            self.network: Any = AutoModelForObjectDetection.from_config(
                settings, dtype=torch.float32, **_NO_REMOTE_CODE
            )
        self.network.requires_grad_(False).eval()
        self.class_layer = nn.Linear(settings.hidden_size, len(matches))
        nn.init.zeros_(self.class_layer.weight)
        nn.init.zeros_(self.class_layer.bias)
        self.is_known = nn.Buffer(torch.tensor([number is not None for number in matches]))
        self.known_numbers = nn.Buffer(torch.tensor([number or 0 for number in matches]))
        self.mean = nn.Buffer(torch.tensor(mean).view(-1, 1, 1))
        self.spread = nn.Buffer(torch.tensor(spread).view(-1, 1, 1))

    def load_pretrained(self) -> None:
        from transformers import AutoModelForObjectDetection

        with loading("detection", self.name):
            trained, report = AutoModelForObjectDetection.from_pretrained(
                self.name, use_safetensors=True, output_loading_info=True, **_NO_REMOTE_CODE
            )
        if missing := report["missing_keys"]:
            raise InputError(f"{self.name} is not a trained detector: its weights lack {min(missing)}")
        self.network.load_state_dict(trained.state_dict())

    def thaw(self) -> None:
        """A convolutional backbone stays frozen, since DETR trains it at a tenth of the rate of thawed weights."""
        for name, weight in self.network.named_parameters():
            weight.requires_grad_("backbone" not in name)

    def train(self, mode: bool = True) -> Self:
        """The network keeps its batch statistics, and adds no dropout or extra queries."""
        super().train(mode)
        self.network.eval()
        return self

    def embed_items(self, images: Tensor) -> Tensor:
        return self._queries(images).states.mean(1)

    def forward(self, images: Tensor) -> Tensor:
        queries = self._queries(images)
        found = surest_pairs(queries.boxes, queries.logits.sigmoid(), MOST_DETECTIONS)
        return padded([rows[rows[:, SCORE] > _LEAST_SCORE] for rows in found])

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        queries = self._queries(images)
        return torch.stack([set_loss(*image) for image in zip(queries.boxes, queries.logits, labels, strict=True)])

    def _queries(self, images: Tensor) -> _Queries:
        pixels = ((images - self.mean) / self.spread).contiguous(memory_format=torch.channels_last)
        returned = self.network(pixel_values=pixels, return_dict=True)
        logits = returned.logits.float()
        if logits.shape[2] > self.network.config.num_labels:  # A last class for "no object" marks a softmax.
            logits = log_odds(logits)
        states = returned.last_hidden_state[:, -logits.shape[1] :]  # YOLOS has the image's patches before its queries.
        change = self.class_layer(states)
        logits = torch.where(self.is_known, logits[..., self.known_numbers] + change, _PRIOR + _NEW_CLASS_PACE * change)
        boxes = box_convert(returned.pred_boxes.float(), "cxcywh", "xyxy")
        return _Queries(boxes, logits, states)


def log_odds(logits: Tensor) -> Tensor:
    """The logits whose sigmoid is the softmax of these. Doubles keep the surest detections apart."""
    return logits.double().softmax(-1).logit(eps=1e-15).to(logits.dtype)


def set_loss(boxes: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """One image's loss per box. Each true box goes to one query, so that the pairs cost least in all."""
    true = labels[learnt(labels)]
    classes = true[:, CLASS].long()
    box_costs = _box_costs(*torch.broadcast_tensors(boxes[:, None], true[None, :, CORNERS]))
    costs = (box_costs - logits.sigmoid()[:, classes]).detach().cpu().numpy()
    query_index, box_index = linear_sum_assignment(np.nan_to_num(costs, posinf=0, neginf=0))

    targets = torch.zeros_like(logits)
    targets[query_index, classes[box_index]] = 1
    weights = targets.amax(1, keepdim=True).clamp(min=_UNMATCHED_WEIGHT)
    class_loss = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return (class_loss + box_costs[query_index, box_index].sum()) / max(len(box_index), 1)


def _box_costs(found: Tensor, true: Tensor) -> Tensor:
    distances = box_convert(found - true, "xyxy", "cxcywh").abs().sum(-1)
    return _DISTANCE_WEIGHT * distances + _OVERLAP_WEIGHT * generalized_box_iou_loss(found, true)
