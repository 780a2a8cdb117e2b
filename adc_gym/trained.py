"""A trained model on disk: safetensors weights and a JSON card. Nothing is pickled."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from adc_gym.data.split import as_tensor
from adc_gym.errors import InputError
from adc_gym.learning.devices import PrivateRandomness, choose_device
from adc_gym.learning.runner import Runner
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.objectives import Classification
from adc_gym.tasks.task import ModelFactory, Task

FORMAT = 1
CARD, WEIGHTS = "model.json", "model.safetensors"
ModelFiles = dict[str, bytes]


class TrainedModel:
    """A module with the class names that it was trained with.

    Attributes:
        module: The network, in evaluation mode.
        classes: The name of each output, or None if the task is not classification.
    """

    def __init__(
        self, files: ModelFiles, model: ModelFactory | None = None, device: str | None = None
    ) -> None:
        card = json.loads(files[CARD])
        if card["format"] > FORMAT:
            raise InputError(f"this model has format {card['format']}; upgrade adc-gym to open it")
        if model is None and card["architecture"] is None:
            raise InputError(
                "this model was built by your own factory; pass it as load_model(path, model=...)"
            )
        self._runner = Runner(choose_device(device))
        with PrivateRandomness(0, torch.device("cpu")).active():
            self.module = (model or Architecture(**card["architecture"]))()
        try:
            self.module.load_state_dict(safetensors.torch.load(files[WEIGHTS]))
        except RuntimeError as error:
            raise InputError(
                f"the saved weights do not fit this model: {' '.join(str(error).split())}"
            ) from error
        self._runner.place(self.module).eval()
        self.classes: list[str] | None = card["classes"]

    def outputs(self, data: Any) -> torch.Tensor:
        """The module's raw outputs, for inputs like those it was trained on."""
        inputs = as_tensor(data)
        with self._runner.scoring(self.module):
            chunks = inputs.split(self._runner.chunk_size(inputs.shape[1:]))
            return torch.cat([self.module(self._runner.convert(chunk)).cpu() for chunk in chunks])

    def predict(self, data: Any) -> np.ndarray:
        """A class name or a number for each item."""
        outputs = self.outputs(data)
        if self.classes is None:
            return (outputs.squeeze(1) if outputs.ndim == 2 else outputs).numpy()
        return np.array(self.classes)[outputs.argmax(1).numpy()]

    def predict_proba(self, data: Any) -> np.ndarray:
        """Class probabilities, shape (n, classes), in the order of `classes`."""
        if self.classes is None:
            raise InputError("only a classifier has probabilities; use predict")
        return self.outputs(data).softmax(1).numpy()


def load_model(
    path: str | Path, model: ModelFactory | None = None, device: str | None = None
) -> TrainedModel:
    """Open a run's folder. `model` is needed only if the run used your own factory."""
    try:
        return TrainedModel({name: Path(path, name).read_bytes() for name in (CARD, WEIGHTS)}, model, device)
    except (OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot open the model in {path}: {error}") from error


def model_files(task: Task | GeneratedTask, module: nn.Module) -> ModelFiles:
    classifies = isinstance(task, Task) and isinstance(task.objective, Classification)
    card = {
        "format": FORMAT,
        "architecture": asdict(task.model) if isinstance(task.model, Architecture) else None,
        "classes": task.objective.classes if classifies else None,  # type: ignore[union-attr]
    }
    # safetensors refuses tensors that share memory or are not contiguous.
    state = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }
    return {CARD: json.dumps(card, indent=1).encode(), WEIGHTS: safetensors.torch.save(state)}
