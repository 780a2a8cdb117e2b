"""The built-in networks, and the recipe from which a saved one is built again."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from adc_gym.data.arrays import Part
from adc_gym.errors import InputError
from adc_gym.tasks.outputs import answer_in
from adc_gym.tasks.several_inputs import SeveralInputs


class Centre(nn.Module):
    """Moves pixels in [0, 1] to about zero mean and unit spread, by constants that fit no data set."""

    def forward(self, images: Tensor) -> Tensor:
        return (images.float() - 0.4).div_(0.3)


class HalvingPool(nn.MaxPool2d):
    """torch's pooling also records where each maximum was, which only training needs and a CPU pays dearly for."""

    def __init__(self) -> None:
        super().__init__(2)

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not input.is_cpu:
            return super().forward(input)
        rows = torch.maximum(input[..., :-1:2, :], input[..., 1::2, :])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class Rescale(nn.Module):
    """Turns standardised outputs into the labels' units.

    Attributes:
        optional: Whether the layers before it may give those units already.
        wanted: Whether `fit` does anything.
    """

    def __init__(self, num_outputs: int, *, optional: bool = False) -> None:
        super().__init__()
        self.optional = optional
        self.wanted = True
        self.mean = nn.Buffer(torch.zeros(num_outputs))
        self.spread = nn.Buffer(torch.ones(num_outputs))

    def fit(self, mean: Tensor, spread: Tensor) -> None:
        if self.wanted:
            self.mean.copy_(mean.flatten())
            self.spread.copy_(spread.flatten())

    def forward(self, returned: Any) -> Tensor:
        outputs = answer_in(returned, len(self.mean))
        if outputs.shape[1:].numel() != len(self.mean):
            return outputs  # The objective reports the mismatch.
        return (outputs.reshape(-1, len(self.mean)) * self.spread + self.mean).view(outputs.shape)


def cnn(
    shape: list[int],
    num_outputs: int,
    widths: list[int],
    batch_norm: bool,
    dropout: float,
    pooled: list[bool] | None = None,
) -> nn.Module:
    """A 3x3 convolution for each of `widths`, and a linear layer.

    `pooled` says which convolutions are pooled by 2; by default all are.
    """
    channels, height, width = shape
    layers: list[nn.Module] = [Centre()]
    for after, pools in zip(widths, pooled or [True] * len(widths), strict=True):
        layers.append(nn.Conv2d(channels, after, 3, padding=1, bias=not batch_norm))
        if pools and min(height, width) >= 4:
            # Pooling before ReLU is the same function for a quarter of the work.
            layers.append(HalvingPool())
            height //= 2
            width //= 2
        layers += [nn.BatchNorm2d(after), nn.ReLU()] if batch_norm else [nn.ReLU()]
        channels = after
    layers += [nn.Dropout(dropout)] if dropout else []
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, num_outputs))


class TableNet(nn.Module):
    """One hidden layer over the features, beside a bag of the hashed words that follow them in each row."""

    def __init__(
        self,
        num_features: int,
        num_outputs: int,
        hidden: int,
        num_buckets: int = 0,
        mean: list[float] | None = None,
        spread: list[float] | None = None,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.mean = nn.Buffer(torch.tensor(mean or [0.0]))
        self.spread = nn.Buffer(torch.tensor(spread or [1.0]))
        self.dense = None
        self.words = None
        width = 0
        if num_features:
            layers = [nn.Linear(num_features, hidden), nn.ReLU(), nn.Dropout(0.3)] if hidden else []
            self.dense = nn.Sequential(*layers)
            width = hidden or num_features
        if num_buckets:
            size = min(max(num_outputs, 4), 32)
            # From zero, so that a word never seen says nothing.
            self.words = nn.EmbeddingBag(num_buckets, size, mode="sum", _weight=torch.zeros(num_buckets, size))
            width += size
        self.head = nn.Linear(width, num_outputs)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.flatten(1).float()
        parts = []
        if self.dense is not None:
            features = (rows[:, : self.num_features] - self.mean) / self.spread
            parts.append(self.dense(features.nan_to_num(0, 0, 0)))
        if self.words is not None:
            tokens = rows[:, self.num_features :].long()
            # The factor lets each rare word learn faster than the dense weights, at the same learning rate.
            weights = 4 * nn.functional.normalize((tokens > 0).float())
            parts.append(self.words(tokens, per_sample_weights=weights))
        return self.head(torch.cat(parts, 1))


# A saved model can name these and nothing else. Each is imported when first built.
_BUILDERS = {
    "answerer": "adc_gym.tasks.vqa.answerer:Answerer",
    "cnn": "adc_gym.tasks.models:cnn",
    "hugging-face-detector": "adc_gym.tasks.detection.hugging_face:HuggingFaceDetector",
    "light-detector": "adc_gym.tasks.detection.light:LightDetector",
    "linear": "torch.nn:Linear",
    "mixture-patches": "adc_gym.tasks.detection.mixture_patches:MixturePatches",
    "mixture-ssd300": "adc_gym.tasks.detection.mixture_ssd:ssd300",
    "named-detector": "adc_gym.tasks.detection.torchvision_models:named",
    "own-detector": "adc_gym.tasks.detection.torchvision_models:TorchvisionDetector",
    "patch-detector": "adc_gym.tasks.detection.patch_head:PatchDetector",
    "projected-linear": "adc_gym.tasks.linear:ProjectedLinear",
    "table": "adc_gym.tasks.models:TableNet",
}
_DESCRIPTIONS = {
    "answerer": "adapters",
    "light-detector": "light head on a pretrained MobileNetV3",
    "linear": "linear",
    "mixture-patches": "mixture head on cached features",
    "mixture-ssd300": "SSD300 with a mixture head",
    "patch-detector": "small head on cached features",
    "projected-linear": "linear on principal components",
}
IMAGE_MODELS: dict[str, dict[str, Any]] = {
    "cnn": {
        "widths": [24, 48, 64, 96, 96],
        "pooled": [True, True, False, True, False],
        "batch_norm": True,
        "dropout": 0.2,
    },
    "shallow-cnn": {"widths": [32, 64, 128], "batch_norm": True, "dropout": 0.2},
    "plain-cnn": {"widths": [16, 32, 64], "batch_norm": False, "dropout": 0.0},
}


@dataclass(frozen=True)
class Architecture:
    """A model factory that can be written as JSON. `rescale` is the number of regression outputs, or 0."""

    builder: str
    arguments: dict[str, Any] = field(default_factory=dict)
    rescale: int = 0

    def __call__(self, *, pretrained: bool = True) -> nn.Module:
        model = resolve_name(_BUILDERS[self.builder])(**self.arguments)
        if pretrained and hasattr(model, "load_pretrained"):
            model.load_pretrained()
        return nn.Sequential(model, Rescale(self.rescale)) if self.rescale else model

    def __str__(self) -> str:
        sizes = self.arguments
        if self.builder == "cnn":
            pixels = " x ".join(map(str, sizes["shape"]))
            return f"CNN of widths {sizes['widths']} on {pixels} pixels"
        if self.builder != "table":
            return _DESCRIPTIONS.get(self.builder) or sizes["name"]
        parts = []
        if sizes.get("num_features"):
            parts.append(f"{'MLP' if sizes.get('hidden') else 'linear'} on {sizes['num_features']} features")
        if sizes.get("num_buckets"):
            parts.append("bag of words")
        return " and ".join(parts)


@dataclass(frozen=True)
class OwnModel:
    """A user's module or factory, with the sizes that the factory asked for.

    `rescale` is as in `Architecture`. `wrapper` names a builder that takes the module. `parts` are its inputs, if
    it has several.
    """

    source: nn.Module | Callable[..., nn.Module]
    sizes: dict[str, Any] = field(default_factory=dict)
    rescale: int = 0
    wrapper: str | None = None
    parts: tuple[Part, ...] = ()

    def __str__(self) -> str:
        return "your own"

    def __call__(self) -> nn.Module:
        made = self.source if isinstance(self.source, nn.Module) else self.source(**self.sizes)
        if not isinstance(made, nn.Module):
            raise InputError(f"the model factory must return a torch.nn.Module, not {type(made).__name__}")
        model = copy.deepcopy(made)  # A factory may hand out the same layers every time.
        for weight in model.parameters():
            if not weight.is_leaf:  # TorchScript's copies hang on to their originals, and would get no gradient.
                weight.detach_().requires_grad_()
        model.float()
        model = resolve_name(_BUILDERS[self.wrapper])(model) if self.wrapper else model
        model = SeveralInputs(model, self.parts) if len(self.parts) > 1 else model
        return nn.Sequential(model, Rescale(self.rescale, optional=True)) if self.rescale else model


@dataclass(frozen=True)
class OwnLearner:
    """A user's subclass of `Learner`, in place of a network."""

    learner: type

    @property
    def source(self) -> type:
        return self.learner

    def __str__(self) -> str:
        return "your own"


@dataclass(frozen=True)
class ClosedForm:
    """The closed-form head. Its encoder, if it has one, says what the inputs hold, and reads the names of classes."""

    encoder: Any = None
    classes: tuple[str | int, ...] = ()

    learner = "adc_gym.learners.head.learner:HeadLearner"
    takes_no_rule = True

    def __str__(self) -> str:
        return "closed-form head"


@dataclass(frozen=True)
class OwnEstimator:
    """A user's scikit-learn estimator, which each fit clones."""

    source: Any

    learner = "adc_gym.learners.scikit_learn:EstimatorLearner"
    takes_no_rule = True

    def __str__(self) -> str:
        return f"scikit-learn's {type(self.source).__name__}"


def image_model(name: str, shape: tuple[int, ...], num_outputs: int) -> Architecture:
    return Architecture("cnn", {"shape": list(shape), "num_outputs": num_outputs, **IMAGE_MODELS[name]})
