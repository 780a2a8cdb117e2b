"""The interface of a learner. A new one overrides `learn` and `predict`; the rest has defaults."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adc_gym.core.collection import Collection
from adc_gym.core.pool_view import PoolView
from adc_gym.core.state import Restorer, capture
from adc_gym.errors import InputError
from adc_gym.learners.rules import UpdateRule
from adc_gym.tasks.objectives import Objective

_CHUNK_VALUES = 128 * 32 * 32  # Inputs scored at once on a CPU; more falls out of the cache.
_LEAST_CHUNK = 8
_MOST_CHUNK = 1024
_GPU_CHUNK_FACTOR = 8
_NUM_RECENT = 16


@dataclass(frozen=True)
class Recipe:
    """All that a learner is built from, apart from labels.

    Attributes:
        model: The task's model, which also names its learner.
        pool: The unlabelled items, if there are any to look at.
        capture: Whether a GPU replays a network's update as a CUDA graph.
    """

    model: Any
    objective: Objective
    rule: UpdateRule
    device: torch.device
    allow_bfloat16: bool = True
    pool: PoolView | None = None
    capture: bool = False


class Predictor(ABC):
    """A model as it is now. Inputs come as they are stored, in batches of any size, on the device."""

    objective: Objective
    device: torch.device

    @abstractmethod
    def predict(self, inputs: Tensor) -> Tensor:
        """A row per item: a logit for each class, or the numbers to predict."""

    def features(self, inputs: Tensor) -> Tensor:
        """A vector per item, for pickers that measure distances. By default the inputs themselves."""
        return inputs.flatten(1).float()

    def predict_with_features(self, inputs: Tensor) -> tuple[Tensor | None, Tensor]:
        """The features, and the predictions too if they come at no further cost."""
        return None, self.features(inputs)

    def samples(self, inputs: Tensor) -> Tensor:
        """Logits from several random variants of the model, shape (samples, n, classes)."""
        raise InputError("this picker samples dropout masks, which needs a network; pass --model mlp or cnn")

    def predict_with_uncertainties(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Detections, and each kind of their uncertainty, shape (kinds, n, detections)."""
        raise InputError("this picker is for detection with a mixture head; pass --model mdn or mdn-ssd300")

    def outputs(self, inputs: Tensor, labels: Tensor, *, exact: bool = False) -> Tensor:
        """What losses and scores are computed from. `exact` rules out reduced precision."""
        return self.predict(inputs)

    def chunk_size(self, item_shape: torch.Size) -> int:
        """How many items to pass at once."""
        num_values = item_shape[-2:].numel() or 1
        size = min(max(_CHUNK_VALUES // num_values, _LEAST_CHUNK), _MOST_CHUNK)
        return size if self.device.type == "cpu" else size * _GPU_CHUNK_FACTOR

    def module(self, weights: str | None = None) -> nn.Module:
        """The model as a torch module. A network has `last` and `average` weights."""
        return _PredictorModule(self)


class Learner(Predictor):
    """The base class of a learner. Override `learn` and `predict`; docs/extending.md has an example.

    Its only way to a label is `self.collection`, whose `training_items()` are the inputs, labels and sources bought.

    The attributes that a subclass sets are its state. As long as they are numbers, arrays, tensors, or lists and dicts
    of those, they are saved and restored for it.

    Attributes:
        num_updates: The gradient steps that it will be asked for in all.
        starts_untrained: Whether it learns nothing without updates, so that the warm-up is still new to it.
        starts_without_labels: Whether it can give features before any label, so that the first items are picked too.
    """

    updates_done = 0
    starts_untrained = False
    starts_without_labels = False
    _adapted_at = 0
    _GIVEN = ("collection", "recipe", "objective", "device", "num_updates", "seed")

    def __init__(self, collection: Collection, recipe: Recipe, num_updates: int, seed: int) -> None:
        self.collection = collection
        self.recipe = recipe
        self.objective = recipe.objective
        self.device = recipe.device
        self.num_updates = num_updates
        self.seed = seed

    def prepare(self) -> None:
        """Called once before any learning, and never on a model that is loaded to predict."""

    def step(self, chosen: np.ndarray, num_updates: int) -> None:
        """`learn`, after adapting the objective if the labels have doubled."""
        if len(self.collection) >= max(2 * self._adapted_at, 1):
            self._adapted_at = len(self.collection)
            self.objective = self.objective.adapt(self.collection.labels, self.networks())
        self.learn(chosen, num_updates)

    def networks(self) -> list[nn.Module]:
        """Those that follow the scale of regression labels."""
        return []

    @abstractmethod
    def learn(self, chosen: np.ndarray, num_updates: int) -> None:
        """Learn from the collection as it is now.

        Args:
            chosen: The source that the agent chose, in each episode.
            num_updates: How many gradient steps to take, for a learner that takes any.
        """

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on learning, as plain data."""
        return {name: capture(value) for name, value in vars(self).items() if name not in self._GIVEN}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take up what `state_dict` gave."""
        Restorer(self.device).restore_attributes(self, state)

    def objective_state(self) -> dict[str, Any]:
        """Adapting an objective changes only its numbers."""
        values = {each.name: getattr(self.objective, each.name) for each in fields(self.objective)}
        numbers = {name: value for name, value in values.items() if isinstance(value, float)}
        return {"numbers": numbers, "adapted_at": self._adapted_at}

    def load_objective_state(self, state: Mapping[str, Any]) -> None:
        self.objective = replace(self.objective, **state["numbers"])
        self._adapted_at = state["adapted_at"]

    def model_state(self) -> Mapping[str, Any]:
        """The part of the state that a saved model needs."""
        return self.state_dict()

    def snapshot(self) -> Predictor:
        """A copy of the model that later learning leaves alone."""
        shared = {id(self.collection): self.collection, id(self.recipe): self.recipe}
        return copy.deepcopy(self, shared)

    def collected_outputs(self, positions: np.ndarray, *, last: bool = False) -> tuple[Tensor, Tensor]:
        """The outputs and the labels of collected items. `last` asks for the latest weights, not their average."""
        predictor = self.latest() if last else self
        size = self.chunk_size(self.collection.inputs.shape[1:])
        outputs = []
        labels = []
        for chunk in torch.as_tensor(positions, device=self.device).split(size):
            chunk_inputs, chunk_labels = self.collection.take(chunk)
            outputs.append(predictor.outputs(chunk_inputs, chunk_labels))
            labels.append(chunk_labels)
        return torch.cat(outputs), torch.cat(labels)

    @property
    def num_learnt(self) -> int:
        """How many of the collected items it has learnt from."""
        return len(self.collection)

    def will_change(self, num_updates: int) -> bool:
        """Whether the model may predict otherwise after a `step` with that many updates."""
        return True

    def labels_until_change(self, labels_per_update: float) -> float:
        """About how many more items can be collected at this pace while the model stays as it is."""
        return 0

    @property
    def cross_validates(self) -> bool:
        """Whether `leave_one_out` comes from fits that knew nothing of the item, not even through their settings."""
        return False

    def leave_one_out(self) -> Tensor | None:
        """For a learner that can tell cheaply: its outputs for each of the `training_items`, without that label."""
        return None

    def recent_features(self) -> Tensor:
        """Those of the items collected last, which a picker should not buy again in another guise."""
        return self.features(self.collection.inputs[-_NUM_RECENT:])

    def latest(self) -> Predictor:
        return self

    def has_diverged(self) -> bool:
        return False


class _PredictorModule(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, inputs: Tensor) -> Tensor:
        return self.predictor.predict(inputs)
