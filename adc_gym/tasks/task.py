"""A task on real data."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import nn

from adc_gym.data.arrays import InputForm
from adc_gym.data.encoders import Encoder
from adc_gym.data.image_encoders import shrinking
from adc_gym.data.split import Rows, Split
from adc_gym.data.tables import listed
from adc_gym.errors import InputError
from adc_gym.tasks.generated import GeneratedTask
from adc_gym.tasks.linear import LinearTask
from adc_gym.tasks.metrics import Metric
from adc_gym.tasks.models import ClosedForm
from adc_gym.tasks.objectives import Objective

ModelFactory = Callable[[], nn.Module]


class Encoded(NamedTuple):
    """An encoder, if one is needed, and what it makes of the pool's data and of the test data."""

    encoder: Encoder | None
    pool_inputs: Rows
    test_inputs: Rows


class StandIn(NamedTuple):
    """The network that takes the place of the default model, for settings that the default cannot follow.

    Attributes:
        defaults: Its own, where they are not the task's.
    """

    model: ModelFactory
    encoded: Encoded
    defaults: Mapping[str, Any] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """Sources, a model and an objective.

    Attributes:
        name: Shown in results.
        source_names: One per source, in the order of the actions.
        pool: The items on sale. Their labels are hidden until bought.
        test: The items that results are reported on.
        objective: The per-item loss and per-source score.
        model: Builds an untrained network, or names another kind of `learner`.
        prices: Price per label by source name. Sources left out cost 1.
        budget: The budget when the user names none.
        sources_are_labels: Whether choosing a source reveals the label.
        defaults: The settings that suit this task, for those that the user leaves out, and the fields of `Pace`.
        paper: The settings of `protocol="paper"` on this task, perhaps with another `model` and its `defaults`.
        stand_in: None unless the model is the head, or the detector on cached maps, by default.
        sample_size: Test items behind each point of a learning curve but the last.
        encoder: Turns new data into inputs; it is saved with the model.
        input_form: For a task from arrays or a Dataset, how they were given. It is saved too.
        label_offset: What was taken from each regression label, since float32 could not hold it. Predictions add it.
        image_size: The typical width and height of images that are read from a table or a folder.
        item_names: What the user calls each item, by id: a row number or a path.
        notes: What was understood of the data.
    """

    name: str
    source_names: tuple[str, ...]
    pool: Split
    test: Split
    objective: Objective
    model: Any
    prices: Mapping[str, float] = field(default_factory=dict)
    budget: float = 2000
    sources_are_labels: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict)
    paper: Mapping[str, Any] = field(default_factory=dict)
    stand_in: StandIn | None = None
    sample_size: int = 2000
    encoder: Encoder | None = None
    input_form: InputForm = field(default_factory=InputForm)
    label_offset: float | list[float] = 0.0
    image_size: tuple[int, int] | None = None
    item_names: Rows | None = None
    notes: tuple[str, ...] = ()

    simulation = "adc_gym.envs.data_simulation:DataSimulation"
    is_batched = False

    @property
    def metric(self) -> Metric:
        return self.objective.metric

    @property
    def sizes(self) -> np.ndarray:
        """The number of items on sale in each source."""
        return np.bincount(self.pool.sources, minlength=len(self.source_names))

    def sizes_within(self, budget: float) -> np.ndarray:
        return self.sizes

    @property
    def classes(self) -> tuple[str | int, ...] | None:
        return self.objective.classes or None

    def with_network(self) -> "Task":
        """The same task with a network in place of the closed-form head, if it has a stand-in."""
        return self.with_stand_in() if isinstance(self.model, ClosedForm) else self

    def with_stand_in(self) -> "Task":
        if self.stand_in is None:
            return self
        model, encoded, defaults = self.stand_in
        return replace(self.encoded_as(encoded), model=model, defaults=defaults or self.defaults, stand_in=None)

    def encoded_as(self, encoded: Encoded) -> "Task":
        pool = replace(self.pool, inputs=encoded.pool_inputs)
        test = replace(self.test, inputs=encoded.test_inputs)
        return replace(self, pool=pool, test=test, encoder=encoded.encoder)

    def describe(self) -> str:
        """The columns, classes, model and sources, for the user to check."""
        classes = ""
        if self.classes:
            noun = "class" if len(self.classes) == 1 else "classes"
            classes = f", {len(self.classes)} {noun} ({listed(self.classes, 12)})"
        model = "your own" if inspect.isroutine(self.model) or inspect.isclass(self.model) else str(self.model)
        backbone = getattr(self.encoder, "backbone", None)
        if backbone:
            model += f" from {backbone}, frozen"
        tested = np.bincount(self.test.sources, minlength=len(self.source_names))
        sources = pd.DataFrame({"on sale": self.sizes, "test": tested}, index=list(self.source_names))
        if self.prices:
            sources["price"] = [self.prices.get(name, 1) for name in self.source_names]
        lines = [
            f"{self.name}: {self.objective.kind}{classes}",
            *self.notes,
            *shrinking(self.image_size, self.encoder),
            f"Metric: {self.metric.name}",
            f"Model: {model}",
        ]
        return "\n".join([*lines, sources.to_string(max_rows=30)])

    def __deepcopy__(self, memo: dict[int, Any]) -> "Task":
        return self  # Gymnasium deep-copies an environment's keywords; a task is never changed.

    def __repr__(self) -> str:
        return f"Task({self.name!r}, {len(self.source_names)} sources, {len(self.pool)} items)"


AnyTask = Task | GeneratedTask | LinearTask


def require_data(task: AnyTask, refusal: str) -> Task:
    """For what needs a pool of items, which the generated task lacks."""
    if isinstance(task, LinearTask):
        raise InputError("a linear task has a fixed model and is only played by agents; use the task it was made from")
    if not isinstance(task, Task):
        raise InputError(refusal)
    return task
