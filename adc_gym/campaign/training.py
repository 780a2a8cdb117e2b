"""The campaign's model, trained from scratch on all its labels. No lock is held meanwhile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adc_gym.campaign import scoring
from adc_gym.campaign.configuration import UNDECIDED, Setup
from adc_gym.campaign.items import Items, at_hand, fetch, labelled
from adc_gym.campaign.measuring import Measurer
from adc_gym.campaign.store import Store, transaction
from adc_gym.campaign.stored_log import label_rows, objective_of, read_log
from adc_gym.campaign.stored_outputs import Outputs
from adc_gym.core.arrivals import window_size
from adc_gym.core.collection import Collection
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.data.encoders import encoder_from_json
from adc_gym.data.scaling import label_offset
from adc_gym.data.split import Split
from adc_gym.errors import InputError
from adc_gym.learners.base import Learner, Recipe
from adc_gym.learners.reading import candidates_of
from adc_gym.learners.saved import TrainedModel, check_savable, model_files
from adc_gym.learners.trainer import start_learner, train_from_scratch
from adc_gym.learners.training import Training, plan_training
from adc_gym.picking.arrays import pick
from adc_gym.picking.candidates import apply_picker, get_picker
from adc_gym.tasks.choosing import choose_model, choose_network
from adc_gym.tasks.detection.known_classes import class_notes
from adc_gym.tasks.metrics import LEAST_ITEMS_FOR_SHARES, usual_metric
from adc_gym.tasks.models import ClosedForm
from adc_gym.tasks.options import TaskOptions
from adc_gym.tasks.task import Task

QUICK_SHARE = 0.25  # Of the usual updates, for a model that is not kept.
_MOST_LABELS_PER_HALF = 4000


def make_task(setup: Setup, items: Items, labels: Sequence[Any], device: str | None) -> Task:
    """Items as a task, which gives the model and the settings that a comparison would use.

    The first of them have `labels`, and the rest are a sample of the pool.
    """
    encoder: Any = encoder_from_json(setup.encoder)
    inputs = encoder.encode(items.table, device)
    split = Split(inputs, label_rows(setup, labels), np.arange(len(items.ids)), items.sources)
    options = TaskOptions(model=setup.model)
    objective = objective_of(setup)
    defaults: dict[str, Any] = {}
    if setup.kind == "detection":
        from adc_gym.tasks.detection.build import PIXEL_DETECTOR, detector  # torchvision takes a second to import.

        options = TaskOptions(model=setup.model or PIXEL_DETECTOR)  # A campaign of format 1 has no name for it.
        model, defaults = detector(options, setup.classes, encoder.height)
    elif setup.model is None:
        model = choose_network(options, split, encoder, objective.classes)
    else:
        model = choose_model(options, split, encoder, objective.classes)
    names = tuple(map(str, range(items.sources.max() + 1)))
    task = Task("campaign", names, split, split, objective, model, defaults=defaults, encoder=encoder)
    return replace(task, label_offset=setup.label_offset)


def pool_window(store: Store, num_more: int = 0) -> int:
    """How many items of each source the model and the picker look at. It grows with the labels."""
    encoder = encoder_from_json(store.setup.encoder)
    return window_size(store.num_labels + num_more, store.num_sources, encoder)


@dataclass(frozen=True)
class TrainingJob:
    """All that training needs, read from the store.

    Attributes:
        numbers: The labelled items, source by source. They are the first rows of the task's pool.
        trust: The weight of each one's label.
        sampled: The items in the other rows: a fair sample of the pool, labelled or not.
    """

    task: Task
    training: Training
    numbers: list[int]
    trust: np.ndarray
    seed: int
    sampled: Sequence[int] = ()

    @classmethod
    def read(cls, store: Store, device: str | None, num_more: int = 0) -> "TrainingJob":
        """`num_more` labels are about to be asked for."""
        numbers, labels = labelled(store)
        setup = store.setup
        sample = at_hand(store, store.first_items(pool_window(store, num_more)))
        doubted = dict(zip(*read_log(store).evidence.doubted_items(), strict=True))
        trust = np.array([doubted.get(number, 1.0) for number in numbers])
        with PrivateRandomness(setup.seed).active():
            task = make_task(setup, fetch(store, numbers + sample), labels, device)
            return replace(cls.of(setup, task, numbers, trust, device), sampled=sample)

    @classmethod
    def of(cls, setup: Setup, task: Task, numbers: list[int], trust: np.ndarray, device: str | None) -> "TrainingJob":
        training = plan_training(task, len(numbers), {"updates": setup.updates, "device": device})
        return cls(task, training, numbers, trust, setup.seed)

    @property
    def sample(self) -> Split:
        """Of the pool. The labelled items are no fair one, but have to do if there is no other."""
        rows = np.arange(len(self.task.pool))
        return self.task.pool.subset(rows[len(self.numbers) :] if len(rows) > len(self.numbers) else rows)

    @property
    def recipe(self) -> Recipe:
        return self.training.recipe(self.task, self.sample)

    def collect(self, rows: np.ndarray) -> Collection:
        collection = Collection(np.bincount(self.task.pool.sources[rows], minlength=1), self.training.device)
        collection.add_from(self.task.pool, rows)
        collection.trust = torch.from_numpy(self.trust[rows]).float().to(self.training.device)
        return collection

    def fit(self, rows: np.ndarray, share: float = 1) -> Learner:
        """On some of the items, for a share of the usual updates."""
        num_updates = max(round(share * self.training.updates), 1)
        return train_from_scratch(self.recipe, self.collect(rows), num_updates, self.seed)

    def across_halves(self) -> Outputs:
        """Each item's outputs from a model trained on the other half.

        The head learns only a sample of a large half, which would cost as much as the model itself.
        """
        even = np.arange(0, len(self.numbers), 2)
        odd = np.arange(1, len(self.numbers), 2)
        step = math.ceil(len(even) / _MOST_LABELS_PER_HALF) if isinstance(self.task.model, ClosedForm) else 1
        parts = [
            candidates_of(self.fit(other[::step], QUICK_SHARE), self.task.pool.take_inputs, own).outputs()
            for own, other in [(even, odd), (odd, even)]
        ]
        rows = torch.cat(parts).cpu()[np.concatenate([even, odd]).argsort()]
        return Outputs(self.numbers, rows.numpy(), len(odd[::step]), "halves")


def train(folder: Path, device: str | None) -> None:
    """The first labels had no model to be scored by, so until others come they score each other."""
    with transaction(folder, write=True) as store:
        _decide_metric(store)
        _decide_label_offset(store)
    with transaction(folder) as store:
        if not store.training_labels():
            raise InputError("there are no labels to train on")
        setup = store.setup
        revision = store.revision
        job = TrainingJob.read(store, device)
        num_labels = len(job.numbers)
        needs_halves = not store.num_scored_labels() and num_labels > 1
        measurer = Measurer.read(store, job.task, job.numbers, job.sampled, device)
    with PrivateRandomness(setup.seed).active():
        halves = job.across_halves() if needs_halves else None
        learner = job.fit(np.arange(num_labels))
        if learner.has_diverged():
            raise InputError("the model diverged")
        measurement = measurer.measure(learner, halves)
    with transaction(folder, write=True) as store:
        if revision < (store.fact("model") or {}).get("revision", 0):
            return  # Another command has meanwhile trained on more.
        if halves is not None:
            halves.keep(store)
        measurement.keep(store)
        store.set_model_files(model_files(job.task, learner))
        store.set_fact("model", {"revision": revision, "labels": num_labels, "name": setup.model})
        scoring.refresh(store)


def _decide_metric(store: Store) -> None:
    """It stays open until a rare class shows, since a source may get its labels late, or be added later.

    Picking hard items evens the classes out, so the labels that were not picked are also looked at alone.
    """
    setup = store.setup
    numbers, labels = labelled(store) if setup.metric == UNDECIDED else ([], [])
    if len(numbers) < LEAST_ITEMS_FOR_SHARES:
        return
    codes = label_rows(setup, labels)
    sources = store.sources_of(numbers)
    is_fair = np.isin(numbers, store.fair_items())
    if _hides_a_class(codes, sources) or (is_fair.any() and _hides_a_class(codes[is_fair], sources[is_fair])):
        store.setup = replace(setup, metric="balanced-accuracy")


def _hides_a_class(codes: np.ndarray, sources: np.ndarray) -> bool:
    """Whether accuracy would. A campaign has several classes, so if only one has come up, the others are rare."""
    has_one_class = len(codes) >= LEAST_ITEMS_FOR_SHARES and len(np.unique(codes)) == 1
    return has_one_class or usual_metric(codes, sources) != "accuracy"


def _decide_label_offset(store: Store) -> None:
    """Before the first model, since stored outputs are relative to it."""
    if store.setup.kind == "regression" and not store.fact("model") and not store.num_scored_labels():
        labels = labelled(store)[1]
        if labels:
            store.setup = replace(store.setup, label_offset=float(label_offset(np.array(labels, float))))


def rehearse(store: Store) -> list[str]:
    """Try the model and the picker on two items now, and not when the first labels have been paid for.

    Returns what there is to tell the user about the model.
    """
    setup = store.setup
    objective_of(setup)
    if setup.model == "none":
        try:
            pick(setup.picker, 1, probabilities=np.eye(2), ids=np.arange(2))
        except InputError as error:
            raise InputError("with your own trainer, the picker can only use probabilities; margin does") from error
        return []
    numbers = [1, 1]
    rows = np.arange(2)
    made_up = {"classification": setup.classes[:2], "multi-label": [setup.classes[:1], []], "regression": [0.0, 1.0]}
    labels: Any = made_up.get(setup.kind, [[], []])
    with PrivateRandomness(0).active():
        task = make_task(setup, fetch(store, numbers), labels, "cpu")
        job = TrainingJob.of(setup, task, numbers, np.ones(2), "cpu")
        # The update is not the last, since a finished model may need more than two labels.
        learner = start_learner(job.recipe, job.collect(rows), num_updates=3, seed=0)
        learner.step(np.zeros(1, np.int64), 1)
        check_savable(task, learner)
        candidates = candidates_of(learner, task.pool.take_inputs, rows)
        apply_picker(get_picker(setup.picker), candidates, 1, np.random.default_rng(0))
    return class_notes(task.model, setup.classes)


def stored_model(store: Store, device: str | None) -> TrainedModel | None:
    record = store.fact("model")
    if store.setup.model == "none" or not record:
        return None
    own = record["name"] if TaskOptions(model=record["name"]).has_own_model else None
    return TrainedModel(store.model_files(), own, device)
