"""A trained model on disk: safetensors weights and a JSON card. Nothing is pickled."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from adc_gym.data.encoders import ImageEncoder, TableEncoder, encode_new, encoder_from_json, encoder_to_json
from adc_gym.data.split import as_tensor
from adc_gym.errors import InputError
from adc_gym.learning.devices import PrivateRandomness, choose_device
from adc_gym.learning.runner import Runner
from adc_gym.tasks.assemble import own_model
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.objectives import as_logits
from adc_gym.tasks.task import ModelFactory, Task

FORMAT = 1
CARD, WEIGHTS = "model.json", "model.safetensors"
ModelFiles = dict[str, bytes]


class TrainedModel:
    """A module with the preprocessing and class names that it was trained with.

    Attributes:
        module: The network, in evaluation mode.
        classes: The name of each output, or None if the task is not classification.
    """

    def __init__(self, files: ModelFiles, model: ModelFactory | None = None, device: str | None = None) -> None:
        card = json.loads(files[CARD])
        if card["format"] > FORMAT:
            raise InputError(f"this model has format {card['format']}; upgrade adc-gym to open it")
        if model is None and card["architecture"] is None:
            raise InputError("this model was built by your own factory; pass it as load_model(path, model=...)")
        self._runner = Runner(choose_device(device))
        with PrivateRandomness(0, torch.device("cpu")).active():
            own = model is not None and own_model(model, card["sizes"], card["rescale"])
            self.module = (own or Architecture(**card["architecture"]))()
        try:
            self.module.load_state_dict(safetensors.torch.load(files[WEIGHTS]))
        except RuntimeError as error:
            raise InputError(f"the saved weights do not fit this model: {' '.join(str(error).split())}") from error
        self._runner.place(self.module).eval()
        self.classes: list[str | int] | None = card["classes"]
        self._encoder = card["encoder"] and encoder_from_json(card["encoder"])

    def outputs(self, data: Any, *, encoding: str | None = None) -> torch.Tensor:
        """The module's raw outputs for data of the form that it was trained on; see docs/data.md."""
        if isinstance(self._encoder, ImageEncoder | TableEncoder):
            inputs, count = encode_new(self._encoder, data, encoding, str(self._runner.device))
        else:
            array = data if isinstance(data, torch.Tensor) else np.asarray(data)
            inputs, count = self._encoder.encode(array) if self._encoder else array, len(array)
        if not count:
            raise InputError("there is nothing to predict")
        size = self._runner.chunk_size(as_tensor(inputs[np.arange(1)]).shape[1:])
        chunks = (as_tensor(inputs[ids]) for ids in np.split(np.arange(count), range(size, count, size)))
        with self._runner.scoring(self.module):
            return torch.cat([self.module(self._runner.convert(chunk)).cpu() for chunk in chunks])

    def predict(self, data: Any, *, encoding: str | None = None) -> np.ndarray:
        """A class name or a number for each item."""
        outputs = self.outputs(data, encoding=encoding)
        if self.classes is None:
            return (outputs.squeeze(1) if outputs.ndim == 2 else outputs).numpy()
        return np.array(self.classes)[as_logits(outputs).argmax(1).numpy()]

    def predict_proba(self, data: Any, *, encoding: str | None = None) -> np.ndarray:
        """Class probabilities, shape (n, classes), in the order of `classes`."""
        if self.classes is None:
            raise InputError("only a classifier has probabilities; use predict")
        return as_logits(self.outputs(data, encoding=encoding)).softmax(1).numpy()


def load_model(path: str | Path, model: ModelFactory | None = None, device: str | None = None) -> TrainedModel:
    """Open a run's folder. `model` is needed only if the run used your own factory."""
    try:
        return TrainedModel({name: Path(path, name).read_bytes() for name in (CARD, WEIGHTS)}, model, device)
    except (OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot open the model in {path}: {error}") from error


def model_files(task: Task | GeneratedTask, module: nn.Module) -> ModelFiles:
    card = {
        "format": FORMAT,
        "architecture": asdict(task.model) if isinstance(task.model, Architecture) else None,
        "sizes": getattr(task.model, "sizes", {}),
        "rescale": getattr(task.model, "rescale", 0),
        "classes": task.classes,
        "encoder": task.encoder and encoder_to_json(task.encoder),
    }
    # safetensors refuses tensors that share memory or are not contiguous.
    state = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in module.state_dict().items()
    }
    return {CARD: json.dumps(card, indent=1).encode(), WEIGHTS: safetensors.torch.save(state)}
