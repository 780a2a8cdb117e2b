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
from adc_gym.data.encoders import encoder_from_json
from adc_gym.data.split import Split
from adc_gym.errors import InputError
from adc_gym.learning.collection import Collection
from adc_gym.learning.devices import PrivateRandomness
from adc_gym.learning.learner import Learner
from adc_gym.pickers._candidates import apply_picker, get_picker, pick
from adc_gym.settings import configure, make_trainer
from adc_gym.tasks.assemble import TaskOptions, choose_model
from adc_gym.tasks.task import Task
from adc_gym.trained import TrainedModel, model_files


def make_task(setup: Setup, items: Items, labels: Sequence[Any], device: str | None) -> Task:
    """The labelled items as a task, which gives the model and the settings that a comparison would use."""
    encoder: Any = encoder_from_json(setup.encoder)
    split = Split(
        encoder.encode(items.table, device), scoring.label_rows(setup, labels), np.arange(len(labels)), items.sources
    )
    options, names = TaskOptions(model=setup.model), tuple(map(str, range(items.sources.max() + 1)))
    if setup.kind == "detection":
        from adc_gym.tasks.detection.build import detector  # torchvision takes a second to import.

        model, defaults = detector(options, len(setup.classes), encoder.height)
    else:
        model, defaults = (
            choose_model(options, split, encoder, len(setup.classes) or 1, regression=not setup.classes),
            {},
        )
    return Task("campaign", names, split, split, scoring.objective_of(setup), model, defaults=defaults, encoder=encoder)


@dataclass(frozen=True)
class _TrainingJob:
    setup: Setup
    task: Task
    trust: np.ndarray
    device: str | None

    def fit(self, rows: np.ndarray, share: float = 1) -> Learner:
        """On the items in `rows`, which come source by source, for a share of the usual updates."""
        pool, given = self.task.pool, {"updates": self.setup.updates, "device": self.device}
        settings = configure(self.task, budget=len(pool), steps=1, **given)[1]
        collection = Collection(np.bincount(pool.sources[rows]), settings.device)
        for source in np.unique(pool.sources[rows]).tolist():
            own = rows[pool.sources[rows] == source]
            collection.add(source, own, pool.take_inputs(own), pool.take_labels(own))
        updates = max(round(share * settings.updates), 1)
        return make_trainer(self.task, settings).fit(collection, updates, self.setup.seed, self.trust[rows])

    def across_halves(self) -> torch.Tensor:
        """Each item's outputs from a model trained on the other half."""
        halves = [np.arange(first, len(self.trust), 2) for first in (0, 1)]
        parts = [
            self.fit(other, 0.25).candidates(self.task.pool.take_inputs, own).outputs()
            for own, other in (halves, halves[::-1])
        ]
        return torch.cat(parts).cpu()[np.concatenate(halves).argsort()]


def train(folder: Path, device: str | None) -> None:
    """The first labels had no model to be scored by, so until others come they score each other."""
    with transaction(folder) as store:
        setup, revision, (numbers, labels) = store.setup, store.revision, labelled(store)
        if not numbers:
            raise InputError("there are no labels to train on")
        items, trusted = fetch(store, numbers), scoring.estimate(store, scores=False)[1]
        scored = store.num_scored_labels()
    with PrivateRandomness(setup.seed, torch.device("cpu")).active():
        trust = np.array([trusted.get(number, 1.0) for number in numbers])
        job = _TrainingJob(setup, make_task(setup, items, labels, device), trust, device)
        halves = job.across_halves() if not scored and len(numbers) > 1 else None
        learner = job.fit(np.arange(len(numbers)))
    if learner.has_diverged():
        raise InputError("the model diverged")
    with transaction(folder, write=True) as store:
        if revision < (store.fact("model") or {}).get("revision", 0):
            return  # Another command has meanwhile trained on more.
        if halves is not None:
            scoring.keep_outputs(store, numbers, halves, len(numbers) // 2, "halves")
            scoring.refresh(store)
        store.set_model_files(model_files(job.task, learner.model))
        store.set_fact("model", {"revision": revision, "labels": len(numbers), "name": setup.model})


def rehearse(store: Store) -> None:
    """One update on two items with made-up labels, and one pick."""
    setup, items = store.setup, fetch(store, [1, 1])
    if setup.model == "none":
        try:
            pick(setup.picker, 1, probabilities=np.eye(2))
        except InputError as error:
            raise InputError("with your own trainer, the picker can only use probabilities; margin does") from error
        return
    label: Any = {"classification": setup.classes[:1], "regression": [0.0], "detection": [[]]}[setup.kind]
    with PrivateRandomness(0, torch.device("cpu")).active():
        task, rows = make_task(setup, items, label * 2, "cpu"), np.arange(2)
        learner = _TrainingJob(replace(setup, updates=1), task, np.ones(2), "cpu").fit(rows)
        apply_picker(
            get_picker(setup.picker), learner.candidates(task.pool.take_inputs, rows), 1, np.random.default_rng(0)
        )


def stored_model(store: Store, device: str | None) -> TrainedModel | None:
    if store.setup.model == "none" or not (record := store.fact("model")):
        return None
    own = record["name"] if TaskOptions(model=record["name"]).has_own_model else None
    return TrainedModel(store.model_files(), own, device)
