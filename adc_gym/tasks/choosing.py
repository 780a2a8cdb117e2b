"""From the user's options and the form of the inputs to a model."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from adc_gym.data.array_images import MOST_CHANNELS
from adc_gym.data.encoders import Encoder
from adc_gym.data.split import Split
from adc_gym.data.table_encoder import TableEncoder
from adc_gym.data.tokens import NUM_BUCKETS
from adc_gym.errors import InputError
from adc_gym.names import import_attribute
from adc_gym.tasks.models import IMAGE_MODELS, Architecture, ClosedForm, OwnEstimator, OwnLearner, OwnModel, image_model
from adc_gym.tasks.options import HEAD, TaskOptions, as_estimator

_HIDDEN_UNITS = 128
_ITEMS_FOR_SCALING = 2000


def choose_model(options: TaskOptions, pool: Split, encoder: Encoder | None, classes: Sequence[str | int]) -> Any:
    """`classes` is empty for regression. Small images get the CNN by default, and all else the head."""
    if options.estimator is not None:
        model: Any = OwnEstimator(options.estimator)
    elif options.takes_features and (options.model == HEAD or not _gives_pixels(pool, encoder)):
        model = ClosedForm(encoder, tuple(classes))
    else:
        return choose_network(options, pool, encoder, classes)
    if options.loss is None:
        return model
    if options.backbone:
        return choose_network(options, pool, encoder, classes)
    raise InputError("a loss of your own needs a network; pass model='mlp' or a torch module")


def choose_network(options: TaskOptions, pool: Split, encoder: Encoder | None, classes: Sequence[str | int]) -> Any:
    shape = pool.first_input().shape[1:]
    num_outputs = len(classes) or math.prod(pool.label_shape)
    rescale = 0 if classes else num_outputs
    if options.has_own_model:
        sizes = {"num_inputs": shape.numel(), "input_shape": tuple(shape), "num_outputs": num_outputs}
        return own_model(options.model, sizes, rescale if options.loss is None else 0)
    is_image = _is_image(shape)
    if options.model in IMAGE_MODELS and not is_image:
        raise InputError(f"the model {options.model!r} needs images")
    if is_image and options.model not in ("mlp", "linear"):
        return replace(image_model(options.model or "cnn", shape, num_outputs), rescale=rescale)
    num_tokens = encoder.num_tokens if isinstance(encoder, TableEncoder) else 0
    arguments: dict[str, Any] = {
        "num_features": shape.numel() - num_tokens,
        "num_outputs": num_outputs,
        "hidden": 0 if options.model == "linear" else _HIDDEN_UNITS,
        "num_buckets": NUM_BUCKETS if num_tokens else 0,
    }
    if encoder is None:
        arguments |= _scaling(pool)
    return Architecture("table", arguments, rescale)


def own_model(model: Any, sizes: Mapping[str, Any], rescale: int) -> Any:
    made = import_attribute(model) if isinstance(model, str) else model
    if inspect.isclass(made) and hasattr(made, "collected_outputs"):
        return OwnLearner(made)
    if isinstance(made, nn.Module):
        return OwnModel(made, rescale=rescale)
    if not callable(made):
        raise InputError(
            f"{model!r} is not a model: give a torch.nn.Module, a function that builds one or a scikit-learn estimator"
        )
    signature = inspect.signature(made)
    wanted = {name: size for name, size in sizes.items() if name in signature.parameters}
    try:
        signature.bind(**wanted)
    except TypeError as error:
        raise InputError(f"cannot call the model factory ({error}); it may take {', '.join(sizes)}") from error
    return OwnModel(made, wanted, rescale)


def own_estimator(model: Any) -> OwnEstimator:
    estimator = as_estimator(model)
    if estimator is None:
        raise InputError(f"this model was fitted by a scikit-learn estimator, and {model!r} is not one")
    return OwnEstimator(estimator)


def _is_image(shape: torch.Size) -> bool:
    return len(shape) == 3 and shape[0] <= MOST_CHANNELS


def _gives_pixels(pool: Split, encoder: Encoder | None) -> bool:
    """It does not run a backbone to find out."""
    return not getattr(encoder, "backbone", None) and _is_image(pool.first_input().shape[1:])


def _scaling(pool: Split) -> dict[str, list[float]]:
    """Each column's mean and spread, for bare arrays, which no encoder has scaled."""
    rows = np.unique(np.linspace(0, len(pool) - 1, _ITEMS_FOR_SCALING).astype(int))
    inputs = pool.take_inputs(rows)
    sample = inputs.flatten(1).double()
    mean = sample.nanmean(0).nan_to_num()
    spread = (sample - mean).square().nanmean(0).sqrt().nan_to_num()
    unit = 255 if inputs.element_size() == 1 and inputs.ndim > 2 else 1
    return {"mean": (mean / unit).tolist(), "spread": (spread / unit).where(spread > 0, 1).tolist()}
