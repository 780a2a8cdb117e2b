"""A trained model on disk: safetensors weights and a JSON card. Nothing is pickled."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import torch
from torch import nn

from adc_gym.core.collection import Collection
from adc_gym.core.devices import choose_device
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.core.state import Unstorable
from adc_gym.core.storage import from_bytes, to_bytes
from adc_gym.data.arrays import InputForm
from adc_gym.data.datasets import read_inputs
from adc_gym.data.encoders import ColumnEncoder, as_table, encoder_from_json, encoder_to_json
from adc_gym.data.image_backbones import ImageBackbone
from adc_gym.data.image_encoders import ArrayEncoder, ImageEncoder, PatchEncoder
from adc_gym.data.images import ImageColumn
from adc_gym.data.label_sets import MULTI_LABEL, decode_rows
from adc_gym.data.patches import PatchFeatures, grid_size
from adc_gym.data.questions import QuestionEncoder
from adc_gym.data.split import Split, as_tensor
from adc_gym.data.tables import Table
from adc_gym.errors import InputError
from adc_gym.learners.base import Learner, Predictor, Recipe
from adc_gym.learners.deploy.onnx_file import OnnxExport, export_onnx
from adc_gym.learners.deploy.pixels import BackboneFeatures
from adc_gym.learners.neural.predictor import NetworkPredictor
from adc_gym.learners.neural.runner import Runner
from adc_gym.learners.placement import may_suit_gpu
from adc_gym.learners.reading import ModelCandidates
from adc_gym.learners.rules import get_rule
from adc_gym.learners.trainer import learner_class
from adc_gym.tasks.choosing import own_estimator, own_model
from adc_gym.tasks.detection.objective import Detection
from adc_gym.tasks.detection.scores import CONFIDENT
from adc_gym.tasks.metrics import as_logits
from adc_gym.tasks.models import Architecture, ClosedForm, OwnEstimator, OwnLearner
from adc_gym.tasks.multi_label import MultiLabel, multi_label_objective
from adc_gym.tasks.objectives import Classification, Regression, objective_for
from adc_gym.tasks.task import AnyTask

FORMAT = 2
CARD = "model.json"
WEIGHTS = "model.safetensors"
_BOX_FIELDS = ("label", "score", "left", "top", "right", "bottom")
_MAPS_AT_ONCE = 128
ModelFiles = dict[str, bytes]


class TrainedModel:
    """A model with the preprocessing and class names that it was trained with.

    Attributes:
        kind: `classification`, `multi-label`, `regression` or `detection`.
        classes: The name of each output, or None if the task has no classes.
    """

    def __init__(self, files: ModelFiles, model: Any = None, device: str | None = None) -> None:
        card = json.loads(files[CARD])
        if card["format"] > FORMAT:
            raise InputError(f"this model has format {card['format']}; upgrade adc-gym to open it")
        self.classes: list[str | int] | None = card["classes"]
        self.kind: str = card["kind"]
        self._label_offset = np.array(card.get("label_offset", 0))
        self.encoder = card["encoder"] and encoder_from_json(card["encoder"])
        self.input_form = InputForm.from_json(card.get("input_form", {}))
        with PrivateRandomness(0).active():
            chosen = choose_device(device, suits_gpu=may_suit_gpu(_model_of(card, model), self.encoder))
            self.predictor = _rebuild(card, from_bytes(files[WEIGHTS]), model, chosen)
        self._card = card
        self._on_cpu = partial(TrainedModel, files, model, "cpu")

    @cached_property
    def module(self) -> nn.Module:
        """The model as a torch module, in evaluation mode. One for images takes their pixels, backbone or not."""
        module = self.predictor.module()
        if isinstance(self.encoder, PatchEncoder) and self.encoder.backbone:
            features = PatchFeatures(self.encoder.backbone, grid_size(self.encoder.height))
            module = nn.Sequential(features.to(self.predictor.device), module)
        elif isinstance(self.encoder, ImageEncoder | ArrayEncoder) and self.encoder.backbone:
            tower = ImageBackbone(self.encoder.backbone, str(self.predictor.device)).tower()
            module = nn.Sequential(BackboneFeatures(tower), module)
        return module.eval()

    @property
    def image_shape(self) -> list[int]:
        """The channels, height and width that a built-in CNN takes. Empty for any other model."""
        architecture = self._card["architecture"] or {}
        return architecture["arguments"]["shape"] if architecture.get("builder") == "cnn" else []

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
            known = self._items(labelled(), encoding)
            return known.take_inputs(known.ids)

        return ModelCandidates(self.predictor, items.take_inputs, items.ids, labelled_inputs)

    def _items(self, data: Any, encoding: str | None) -> Split:
        """Without labels or sources."""
        if isinstance(self.encoder, ColumnEncoder):
            rows: Any = data if isinstance(data, Table) else as_table(self.encoder, data, encoding)
            inputs = self.encoder.encode(rows, str(self.predictor.device))
        else:
            rows = read_inputs(data, self.input_form)
            inputs = self.encoder.encode(rows, str(self.predictor.device)) if self.encoder else rows
        ids = np.arange(len(rows))
        return Split(inputs, ids, ids, ids)

    def predict(self, data: Any, *, encoding: str | None = None) -> Any:
        """An array with a class name, a number or an answer for each item. A detector gives `detect`'s table."""
        if self.kind == "detection":
            return self.detect(data)
        return self.to_predictions(self.outputs(data, encoding=encoding))

    def predict_proba(self, data: Any, *, encoding: str | None = None) -> np.ndarray:
        """Class probabilities, shape (n, classes), in the order of `classes`."""
        if self.kind not in ("classification", MULTI_LABEL):
            raise InputError("only a classifier has probabilities; use predict")
        return self.to_probabilities(self.outputs(data, encoding=encoding)).numpy()

    def to_predictions(self, outputs: torch.Tensor) -> np.ndarray:
        if isinstance(self.encoder, QuestionEncoder):
            return np.array(self.encoder.decode(outputs.long().numpy()))
        if self.classes is None:
            return self.to_numbers(outputs).numpy()
        if self.kind == MULTI_LABEL:
            return decode_rows(outputs.numpy() > 0, self.classes)
        return np.array(self.classes)[as_logits(outputs).argmax(1).numpy()]

    def to_probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.sigmoid() if self.kind == MULTI_LABEL else as_logits(outputs).softmax(1)

    def to_numbers(self, outputs: torch.Tensor) -> torch.Tensor:
        numbers = outputs.squeeze(1) if outputs.ndim == 2 else outputs
        return numbers.double() + torch.tensor(self._label_offset) if self._label_offset.any() else numbers

    def detect(self, data: Any, least_score: float = CONFIDENT) -> pd.DataFrame:
        """A row per box: `image`, `label`, `score`, and `left`, `top`, `right` and `bottom` in upright pixels."""
        table = self._image_table(data)
        images = ImageColumn(table, "image")
        by_image = enumerate(self.boxes(table, least_score))
        rows = [(images.name(row), *box.values()) for row, boxes in by_image for box in boxes]
        return pd.DataFrame(rows, columns=["image", *_BOX_FIELDS])

    def boxes(self, data: Any, least_score: float = CONFIDENT) -> list[list[dict[str, Any]]]:
        """The same as a list for each image."""
        table = self._image_table(data)
        images = ImageColumn(table, "image")
        names = self.classes or []
        by_image = []
        for row, found in enumerate(self._detections(table).tolist()):
            kept = [(names[int(code)], score, box) for *box, code, score in found if code >= 0 and score >= least_score]
            scale = np.tile(images.read(row).size, 2) if kept else 1
            values = [(name, score, *np.multiply(box, scale).tolist()) for name, score, box in kept]
            by_image.append([dict(zip(_BOX_FIELDS, each, strict=True)) for each in values])
        return by_image

    def _detections(self, table: Table) -> torch.Tensor:
        """A deployed detector sees images without end, so their large maps are neither cached nor held all at once."""
        if not isinstance(self.encoder, PatchEncoder) or not len(table):
            return self.outputs(table)
        ImageColumn(table, self.encoder.column).check_files()
        device = self.predictor.device
        parts = []
        for start in range(0, len(table), _MAPS_AT_ONCE):
            some = table.rows(np.arange(start, min(start + _MAPS_AT_ONCE, len(table))))
            maps = self.encoder.encode(some, str(device), keep=False)[np.arange(len(some))]
            parts.append(self.predictor.predict(as_tensor(maps).to(device)).cpu())
        return torch.cat(parts)

    def _image_table(self, data: Any) -> Table:
        if self.kind != "detection" or not isinstance(self.encoder, ColumnEncoder):
            raise InputError("only a detector finds boxes; use predict")
        return data if isinstance(data, Table) else as_table(self.encoder, data, None)

    def export_onnx(self, path: str | Path, data: Any = None, *, encoding: str | None = None) -> OnnxExport:
        """Write the model with its encoder as one ONNX file; see docs/deploying.md.

        Args:
            data: Items to check the file on. By default they are made up; a model trained on arrays needs some.
        """
        if self.kind == "detection" or isinstance(self.encoder, QuestionEncoder):
            raise InputError("models that find boxes or answer questions cannot be exported; use adc predict")
        if self._card.get("learner") == "scikit-learn":
            raise InputError("a scikit-learn estimator cannot be exported; use adc predict, or the default model")
        return export_onnx(self._on_cpu(), Path(path).expanduser(), data, encoding)


def _rebuild(card: Mapping[str, Any], state: Mapping[str, Any], own: Any, device: torch.device) -> Predictor:
    objective_types = {"classification": Classification, MULTI_LABEL: MultiLabel, "detection": Detection}
    objective: Any = objective_types.get(card["kind"], Regression)(classes=tuple(card["classes"] or ()))
    if card.get("metric"):
        make_objective = multi_label_objective if card["kind"] == MULTI_LABEL else objective_for
        objective = make_objective(objective.classes, card["metric"])
    if card.get("reads_probabilities"):
        objective = replace(objective, reads_probabilities=True)
    model = _model_of(card, own)
    if hasattr(model, "learner"):
        recipe = Recipe(model, objective, get_rule("default"), device)
        learner = learner_class(model)(Collection(np.zeros(1, np.int64), device), recipe, 0, 0)
        learner.load_state_dict(state)
        return learner
    parts = InputForm.from_json(card.get("input_form", {})).parts
    network = model(pretrained=False) if own is None else replace(model, wrapper=card["wrapper"], parts=parts)()
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"the saved weights do not fit this model: {' '.join(str(error).split())}") from error
    return NetworkPredictor(network.to(device), objective, Runner(device))


def _model_of(card: Mapping[str, Any], own: Any) -> Any:
    if card.get("learner") == "head":
        return ClosedForm()
    if own is None and card["architecture"] is None:
        raise InputError("this model was built by code of your own; pass that as load_model(path, model=...)")
    if card.get("learner") == "scikit-learn":
        return own_estimator(own)
    return Architecture(**card["architecture"]) if own is None else own_model(own, card["sizes"], card["rescale"])


def load_model(path: str | Path, model: Any = None, device: str | None = None) -> TrainedModel:
    """Open a saved model as a `TrainedModel`.

    Args:
        path: A run's folder, or one that a campaign exported.
        model: Your own factory, estimator or learner, if the model was built by one.
        device: `cpu`, `cuda` or `cuda:N`. By default the faster one for the model.
    """
    try:
        return TrainedModel({name: Path(path, name).read_bytes() for name in (CARD, WEIGHTS)}, model, device)
    except (OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot open the model in {path}: {error}") from error


def model_files(task: AnyTask, learner: Learner) -> ModelFiles:
    card = {
        "format": FORMAT,
        "kind": task.objective.kind,
        "learner": {ClosedForm: "head", OwnEstimator: "scikit-learn"}.get(type(task.model)),
        "metric": task.metric.name if task.metric.balance else None,
        "architecture": asdict(task.model) if isinstance(task.model, Architecture) else None,
        "sizes": getattr(task.model, "sizes", {}),
        "rescale": getattr(task.model, "rescale", 0),
        "wrapper": getattr(task.model, "wrapper", None),
        "reads_probabilities": getattr(learner.objective, "reads_probabilities", False),
        "input_form": asdict(getattr(task, "input_form", InputForm())),
        "classes": task.classes,
        "label_offset": getattr(task, "label_offset", 0),
        "encoder": task.encoder and encoder_to_json(task.encoder),
    }
    return {CARD: json.dumps(card, indent=1).encode(), WEIGHTS: to_bytes(learner.model_state())}


def check_savable(task: AnyTask, learner: Learner) -> None:
    """Find out early if a user's own learner could not be saved and loaded again."""
    if not isinstance(task.model, OwnLearner):
        return
    try:
        TrainedModel(model_files(task, learner), task.model.source, "cpu")
    except (Unstorable, IndexError) as error:
        raise InputError(
            f"{task.model.source.__name__} cannot be saved and loaded again ({error}); read the collection in learn, "
            "not in __init__, and keep plain data or define state_dict and load_state_dict"
        ) from error
