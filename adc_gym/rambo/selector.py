"""RAMBO as the poster uses it: k labelled items in, B more out, in one round."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adc_gym.errors import require_count
from adc_gym.learners.base import Learner
from adc_gym.learners.reading import ModelCandidates, candidates_of
from adc_gym.learners.trainer import trial
from adc_gym.pickers import margin
from adc_gym.rambo.samples import Describer, UtilitySamples, collect_samples
from adc_gym.rambo.utility import Parts, UtilityModel

_NUM_BATCHES = 20  # Greedy steps in a round.
_LEAST_TRIAL_UPDATES = 150


@dataclass(frozen=True, kw_only=True)
class Rambo:
    """The selector's settings.

    Attributes:
        num_trainings: Utility samples measured by retraining.
        validation_size: Labelled items that `adc pool` gives it free of charge, as the poster does.
        shortlist: It chooses among this many times B items with the lowest margin.
        greedy: If off, batches come from the shortlist at random: the control for the utility model.
    """

    parts: Parts = field(default_factory=Parts)
    num_trainings: int = 40
    validation_size: int = 1000
    shortlist: int = 4
    greedy: bool = True

    def __post_init__(self) -> None:
        for name in ("num_trainings", "validation_size", "shortlist"):
            require_count(name, getattr(self, name))


class Selector:
    """One round. Its stages are separate so that variants can share the costly samples.

    Args:
        learner: Trained on the labelled items, which are its collection.
        validation: Inputs and labels on which utility is measured; None will do for the control.
    """

    def __init__(self, learner: Learner, validation: Any, seed: int) -> None:
        self._learner = learner
        self._validation = validation
        self._seed = seed
        inputs = learner.collection.inputs
        labelled = candidates_of(self._learner, inputs.__getitem__, np.arange(len(inputs)))
        self._describer = Describer.fit(labelled.features(), labelled.probabilities().shape[1])
        self.points, self.groups = self._describe(labelled)

    def utility(self, subset: np.ndarray) -> float:
        """Soft validation accuracy after a short training from scratch. All subsets share starting weights."""
        collection = self._learner.collection
        train = collection.inputs[subset], collection.labels[subset]
        num_updates = min(max(len(collection) // 2, _LEAST_TRIAL_UPDATES), self._learner.num_updates)
        return 1 - float(trial(self._learner.recipe, train, self._validation, num_updates, self._seed).mean())

    def collect(self, num_trainings: int) -> UtilitySamples:
        inputs = self._validation[0]
        validation, _ = self._describe(candidates_of(self._learner, inputs.__getitem__, np.arange(len(inputs))))
        rng = np.random.default_rng([self._seed, 2])
        return collect_samples(self.points, self.groups, validation, self.utility, rng, num_trainings=num_trainings)

    def select(
        self,
        settings: Rambo,
        take_inputs: Callable[[np.ndarray], Tensor],
        unlabelled: np.ndarray,
        count: int,
        samples: UtilitySamples | None = None,
    ) -> np.ndarray:
        """`count` of the `unlabelled` indices: split the shortlist into batches, add the best, and repeat."""
        rng, count = np.random.default_rng([self._seed, 3]), min(count, len(unlabelled))
        size = min(settings.shortlist * count, len(unlabelled))
        shortlist = unlabelled[
            margin.make(candidates_of(self._learner, take_inputs, unlabelled), size, rng).cpu().numpy()
        ]
        if not settings.greedy:
            return rng.permutation(shortlist)[:count]
        model = UtilityModel.fit(samples or self.collect(settings.num_trainings), settings.parts, rng)
        embeddings = model.embed(self._describe(candidates_of(self._learner, take_inputs, shortlist))[0])
        total = model.embed(self.points).sum(0)
        left = np.arange(size)
        picks = np.zeros(0, np.int64)
        for part in np.array_split(np.arange(count), min(_NUM_BATCHES, count)):
            batches = rng.permutation(left)[: len(left) - len(left) % len(part)].reshape(-1, len(part))
            best = batches[model.best_batch(total, len(self.points) + len(picks), list(embeddings[batches]))]
            total, left, picks = (total + embeddings[best].sum(0), np.setdiff1d(left, best), np.append(picks, best))
        return shortlist[picks]

    def _describe(self, items: ModelCandidates) -> tuple[np.ndarray, np.ndarray]:
        """Candidates have no label, so every item's group is its predicted class."""
        features = items.features()
        groups = torch.argmax(items.probabilities(), 1).cpu().numpy()
        return self._describer(features, groups), groups
