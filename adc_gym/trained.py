"""A trained model on disk: safetensors weights and a JSON card. Nothing is pickled."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn

from adc_gym.data.encoders import ColumnEncoder, as_table, encoder_from_json, encoder_to_json
from adc_gym.data.images import ImageColumn
from adc_gym.data.questions import QuestionEncoder
from adc_gym.data.split import Split
from adc_gym.data.tables import Table
from adc_gym.errors import InputError
from adc_gym.learning.devices import PrivateRandomness, choose_device
from adc_gym.learning.reading import ModelCandidates
from adc_gym.learning.runner import Runner
from adc_gym.tasks.assemble import own_model
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.scores import CONFIDENT
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.models import Architecture
from adc_gym.tasks.objectives import Classification, Regression, as_logits
from adc_gym.tasks.task import ModelFactory, Task

FORMAT = 1
CARD, WEIGHTS = "model.json", "model.safetensors"
ModelFiles = dict[str, bytes]


class TrainedModel:
    """A module with the preprocessing and class names that it was trained with.

    Attributes:
        module: The network, in evaluation mode.
        classes: The name of each output, or None if the task has no classes.
    """

    def __init__(self, files: ModelFiles, model: ModelFactory | str | None = None, device: str | None = None) -> None:
        card = json.loads(files[CARD])
        if card["format"] > FORMAT:
            raise InputError(f"this model has format {card['format']}; upgrade adc-gym to open it")
        if model is None and card["architecture"] is None:
            raise InputError("this model was built by your own factory; pass it as load_model(path, model=...)")
        self._runner = Runner(choose_device(device))
        with PrivateRandomness(0, torch.device("cpu")).active():
            if model is None:
                self.module = Architecture(**card["architecture"])(pretrained=False)
            else:
                self.module = replace(own_model(model, card["sizes"], card["rescale"]), wrapper=card["wrapper"])()
        try:
            self.module.load_state_dict(safetensors.torch.load(files[WEIGHTS]))
        except RuntimeError as error:
            raise InputError(f"the saved weights do not fit this model: {' '.join(str(error).split())}") from error
        self._runner.place(self.module).eval()
        self.classes: list[str | int] | None = card["classes"]
        self._kind: str = card["kind"]
        self._encoder = card["encoder"] and encoder_from_json(card["encoder"])

    def outputs(self, data: Any, *, encoding: str | None = None) -> torch.Tensor:
        """The module's raw outputs for data of the form that it was trained on; see docs/data.md."""
        return self.candidates(data, encoding=encoding).outputs().cpu()

    def candidates(
        self, data: Any, labelled: Callable[[], Any] = list, *, encoding: str | None = None
    ) -> ModelCandidates:
        """The data as a picker takes it. `labelled` gives the data labelled so far, if the picker asks."""
        items = self._items(data, encoding)
        if not len(items):
            raise InputError("there is nothing to predict")

        def labelled_inputs() -> torch.Tensor:
            return (known := self._items(labelled(), encoding)).take_inputs(known.ids)

        objective = {"classification": Classification, "detection": Detection}.get(self._kind, Regression)()
        return ModelCandidates(self.module, objective, self._runner, items.take_inputs, items.ids, labelled_inputs)

    def _items(self, data: Any, encoding: str | None) -> Split:
        if isinstance(self._encoder, ColumnEncoder):
            table = data if isinstance(data, Table) else as_table(self._encoder, data, encoding)
            inputs, ids = self._encoder.encode(table, str(self._runner.device)), np.arange(len(table))
        else:
            array = data if isinstance(data, torch.Tensor) else np.asarray(data)
            inputs, ids = self._encoder.encode(array) if self._encoder else array, np.arange(len(array))
        return Split(inputs, ids, ids, ids)

    def predict(self, data: Any, *, encoding: str | None = None) -> Any:
        """An array with a class name, a number or an answer for each item. A detector gives `detect`'s table."""
        if self._kind == "detection":
            return self.detect(data)
        outputs = self.outputs(data, encoding=encoding)
        if isinstance(self._encoder, QuestionEncoder):
            return np.array(self._encoder.decode(outputs.long().numpy()))
        if self.classes is None:
            return (outputs.squeeze(1) if outputs.ndim == 2 else outputs).numpy()
        return np.array(self.classes)[as_logits(outputs).argmax(1).numpy()]

    def detect(self, data: Any, least_score: float = CONFIDENT) -> pd.DataFrame:
        """A row per box: `image`, `label`, `score`, and `left`, `top`, `right` and `bottom` in upright pixels."""
        if self._kind != "detection" or not isinstance(self._encoder, ColumnEncoder):
            raise InputError("only a detector finds boxes; use predict")
        table = as_table(self._encoder, data, None)
        images, rows = ImageColumn(table, "image"), []
        for row, found in enumerate(self.outputs(table).numpy()):
            if len(found := found[(found[:, 4] >= 0) & (found[:, 5] >= least_score)]):
                scale, names = np.tile(images.read(row).size, 2), self.classes or []
                rows += [(images.name(row), names[int(box[4])], box[5], *box[:4] * scale) for box in found]
        return pd.DataFrame(rows, columns=["image", "label", "score", "left", "top", "right", "bottom"])

    def predict_proba(self, data: Any, *, encoding: str | None = None) -> np.ndarray:
        """Class probabilities, shape (n, classes), in the order of `classes`."""
        if self._kind != "classification":
            raise InputError("only a classifier has probabilities; use predict")
        return as_logits(self.outputs(data, encoding=encoding)).softmax(1).numpy()


def load_model(path: str | Path, model: ModelFactory | str | None = None, device: str | None = None) -> TrainedModel:
    """Open a run's folder. `model` is needed only if the run used your own factory."""
    try:
        return TrainedModel({name: Path(path, name).read_bytes() for name in (CARD, WEIGHTS)}, model, device)
    except (OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot open the model in {path}: {error}") from error


def model_files(task: Task | GeneratedTask, module: nn.Module) -> ModelFiles:
    card = {
        "format": FORMAT,
        "kind": task.objective.kind if isinstance(task, Task) else Regression.kind,
        "architecture": asdict(task.model) if isinstance(task.model, Architecture) else None,
        "sizes": getattr(task.model, "sizes", {}),
        "rescale": getattr(task.model, "rescale", 0),
        "wrapper": getattr(task.model, "wrapper", None),
        "classes": task.classes,
        "encoder": task.encoder and encoder_to_json(task.encoder),
    }
    # safetensors refuses tensors that share memory or are not contiguous.
    state = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in module.state_dict().items()
    }
    return {CARD: json.dumps(card, indent=1).encode(), WEIGHTS: safetensors.torch.save(state)}
