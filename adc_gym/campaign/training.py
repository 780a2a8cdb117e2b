"""The campaign's model, trained from scratch on all its labels. No lock is held meanwhile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adc_gym.campaign import scoring
from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.items import Items, fetch, labelled
from adc_gym.campaign.store import Store, transaction
from adc_gym.campaign.stored_log import keep_outputs, label_rows, objective_of, read_log
from adc_gym.core.collection import Collection
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.data.encoders import encoder_from_json
from adc_gym.data.split import Split
from adc_gym.errors import InputError
from adc_gym.learners.base import Learner
from adc_gym.learners.reading import candidates_of
from adc_gym.learners.saved import TrainedModel, model_files
from adc_gym.learners.trainer import train_from_scratch
from adc_gym.learners.training import Training, plan_training
from adc_gym.picking.arrays import pick
from adc_gym.picking.candidates import apply_picker, get_picker
from adc_gym.tasks.assemble import TaskOptions, choose_model
from adc_gym.tasks.task import Task

QUICK_SHARE = 0.25  # Of the usual updates, for a model that is not kept.


def make_task(setup: Setup, items: Items, labels: Sequence[Any], device: str | None) -> Task:
    """The labelled items as a task, which gives the model and the settings that a comparison would use."""
    encoder: Any = encoder_from_json(setup.encoder)
    inputs = encoder.encode(items.table, device)
    split = Split(inputs, label_rows(setup, labels), np.arange(len(labels)), items.sources)
    options = TaskOptions(model=setup.model)
    defaults: dict[str, Any] = {}
    if setup.kind == "detection":
        from adc_gym.tasks.detection.build import detector  # torchvision takes a second to import.

        model, defaults = detector(options, len(setup.classes), encoder.height)
    else:
        model = choose_model(options, split, encoder, len(setup.classes) or 1, regression=not setup.classes)
    names = tuple(map(str, range(items.sources.max() + 1)))
    return Task("campaign", names, split, split, objective_of(setup), model, defaults=defaults, encoder=encoder)


@dataclass(frozen=True)
class TrainingJob:
    """All that training needs, read from the store.

    Attributes:
        numbers: The labelled items, source by source. They are the rows of the task's pool.
        trust: The weight of each one's label.
    """

    task: Task
    training: Training
    numbers: list[int]
    trust: np.ndarray
    seed: int

    @classmethod
    def of(cls, setup: Setup, task: Task, numbers: list[int], trust: np.ndarray, device: str | None) -> "TrainingJob":
        training = plan_training(task, len(numbers), {"updates": setup.updates, "device": device})
        return cls(task, training, numbers, trust, setup.seed)

    def collect(self, rows: np.ndarray) -> Collection:
        collection = Collection(np.bincount(self.task.pool.sources[rows]), self.training.device)
        collection.add_from(self.task.pool, rows)
        collection.trust = torch.from_numpy(self.trust[rows]).float().to(self.training.device)
        return collection

    def fit(self, rows: np.ndarray, share: float = 1) -> Learner:
        """On some of the items, for a share of the usual updates."""
        num_updates = max(round(share * self.training.updates), 1)
        return train_from_scratch(self.training.recipe(self.task), self.collect(rows), num_updates, self.seed)

    def across_halves(self) -> torch.Tensor:
        """Each item's outputs from a model trained on the other half."""
        even = np.arange(0, len(self.numbers), 2)
        odd = np.arange(1, len(self.numbers), 2)
        parts = [
            candidates_of(self.fit(other, QUICK_SHARE), self.task.pool.take_inputs, own).outputs()
            for own, other in [(even, odd), (odd, even)]
        ]
        return torch.cat(parts).cpu()[np.concatenate([even, odd]).argsort()]


def train(folder: Path, device: str | None) -> None:
    """The first labels had no model to be scored by, so until others come they score each other."""
    with transaction(folder) as store:
        setup = store.setup
        revision = store.revision
        numbers, labels = labelled(store)
        if not numbers:
            raise InputError("there are no labels to train on")
        items = fetch(store, numbers)
        doubted = dict(zip(*read_log(store).evidence.doubted_items(), strict=True))
        needs_halves = not store.num_scored_labels() and len(numbers) > 1
    with PrivateRandomness(setup.seed).active():
        trust = np.array([doubted.get(number, 1.0) for number in numbers])
        job = TrainingJob.of(setup, make_task(setup, items, labels, device), numbers, trust, device)
        halves = job.across_halves() if needs_halves else None
        learner = job.fit(np.arange(len(numbers)))
    if learner.has_diverged():
        raise InputError("the model diverged")
    with transaction(folder, write=True) as store:
        if revision < (store.fact("model") or {}).get("revision", 0):
            return  # Another command has meanwhile trained on more.
        if halves is not None:
            keep_outputs(store, numbers, halves, len(numbers) // 2, "halves")
            scoring.refresh(store)
        store.set_model_files(model_files(job.task, learner))
        store.set_fact("model", {"revision": revision, "labels": len(numbers), "name": setup.model})


def rehearse(store: Store) -> None:
    """One update on two items with made-up labels, and one pick."""
    setup = store.setup
    if setup.model == "none":
        try:
            pick(setup.picker, 1, probabilities=np.eye(2))
        except InputError as error:
            raise InputError("with your own trainer, the picker can only use probabilities; margin does") from error
        return
    numbers = [1, 1]
    rows = np.arange(2)
    labels: Any = {"classification": setup.classes[:2], "regression": [0.0, 1.0], "detection": [[], []]}[setup.kind]
    with PrivateRandomness(0).active():
        task = make_task(setup, fetch(store, numbers), labels, "cpu")
        learner = TrainingJob.of(replace(setup, updates=1), task, numbers, np.ones(2), "cpu").fit(rows)
        candidates = candidates_of(learner, task.pool.take_inputs, rows)
        apply_picker(get_picker(setup.picker), candidates, 1, np.random.default_rng(0))


def stored_model(store: Store, device: str | None) -> TrainedModel | None:
    record = store.fact("model")
    if store.setup.model == "none" or not record:
        return None
    own = record["name"] if TaskOptions(model=record["name"]).has_own_model else None
    return TrainedModel(store.model_files(), own, device)
