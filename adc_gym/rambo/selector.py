"""RAMBO as the poster uses it: k labelled items in, B more out, in one round."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.collection import Items
from adc_gym.errors import require_count
from adc_gym.learners.base import Learner
from adc_gym.learners.reading import ModelCandidates, TakeInputs, candidates_of
from adc_gym.pickers import margin
from adc_gym.rambo.descriptions import Examples, describe, pseudo_labelled
from adc_gym.rambo.head import KernelMap, RidgeHead, are_classes, targets_of
from adc_gym.rambo.samples import LEAST_SPARE_ITEMS, Rehearsal, UtilitySamples, draw_batches
from adc_gym.rambo.utility import Parts, UtilityModel

_NUM_STEPS = 50  # Greedy steps in a round.
_FINALISTS_PER_PICK = 3
_BATCHES_PER_STEP = 64
_MOST_PAIRS = 2**22  # Of items within batches, per step. Very large batches come in smaller numbers.
NUM_PSEUDO_LABELLED = 1000  # Pool items that join the validation items.


@dataclass(frozen=True, kw_only=True)
class Rambo:
    """The selector's settings.

    Attributes:
        num_trainings: Utility samples, each measured by retraining a closed-form head.
        validation_size: Labelled items that `adc pool` gives it free of charge, as the poster does.
        shortlist: It chooses among this many times B items with the lowest margin.
        greedy: If off, batches come from the shortlist at random: the control for the utility model.
    """

    parts: Parts = field(default_factory=Parts)
    num_trainings: int = 2048
    validation_size: int = 1000
    shortlist: int = 4
    greedy: bool = True

    def __post_init__(self) -> None:
        for name in ("num_trainings", "validation_size", "shortlist"):
            require_count(name, getattr(self, name))


def select(
    settings: Rambo,
    learner: Learner,
    validation: Items | None,
    take_inputs: TakeInputs,
    unlabelled: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """One round: `count` of the `unlabelled` indices. It is given a way to their inputs, and none to their labels.

    Args:
        learner: Trained on the labelled items, which are its collection.
        validation: Inputs and labels. With too few to rehearse on, batches come from the shortlist at random.
        unlabelled: In random order.
    """
    count = min(count, len(unlabelled))
    size = min(settings.shortlist * count, len(unlabelled))
    shortlist = unlabelled[by_margin(candidates_of(learner, take_inputs, unlabelled), size, rng)]
    if not settings.greedy or validation is None or len(validation[1]) < LEAST_SPARE_ITEMS:
        return rng.permutation(shortlist)[:count]
    pool_features = candidates_of(learner, take_inputs, unlabelled[:NUM_PSEUDO_LABELLED]).features()
    search = GreedySearch(learner, validation, pool_features, rng)
    model = UtilityModel.fit(search.samples(settings.num_trainings, count, rng), settings.parts, rng)
    return shortlist[search.pick(model, candidates_of(learner, take_inputs, shortlist).features(), count, rng)]


class GreedySearch:
    """The two stages, apart so that variants can share the samples: learning the utility, and following it.

    Args:
        learner: Trained on the labelled items, which are its collection.
        validation: Inputs and labels.
        pool_features: The learner's features of a random sample of the unlabelled items.
    """

    def __init__(self, learner: Learner, validation: Items, pool_features: Tensor, rng: np.random.Generator) -> None:
        inputs = validation[0]
        validation_items = candidates_of(learner, inputs.__getitem__, np.arange(len(inputs)))
        features = torch.cat([validation_items.labelled_features(), validation_items.features()])
        labels = torch.cat([learner.collection.labels.cpu(), validation[1].cpu()])
        self._to_points = KernelMap.fit(features, rng)
        known = Examples.unweighted(self._to_points(features), targets_of(labels))
        is_labelled = np.arange(len(known)) < len(learner.collection)
        self._labelled = known[is_labelled]
        self._validation = known[~is_labelled]
        self._most_doubtful = by_margin(validation_items, len(inputs), rng)
        self._pool_points = self._to_points(pool_features)
        self._head = RidgeHead.fit(self._labelled.points, self._labelled.targets, has_classes=are_classes(labels))

    def samples(self, num_samples: int, count: int, rng: np.random.Generator) -> UtilitySamples:
        """For a round of `count` picks. The most doubtful validation items play the shortlist."""
        rehearsal = Rehearsal(
            head=self._head,
            start=self._labelled,
            spare=self._validation,
            unlabelled=self._pool_points,
            batch_size=_batch_sizes(count)[0],
            shortlist=self._most_doubtful,
        )
        return rehearsal.collect(num_samples, rng)

    def pick(self, model: UtilityModel, features: Tensor, count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` rows of the shortlist's `features`.

        Each step draws batches among the items that score best alone, and the head learns the best batch under its
        pseudo-labels. So the next step knows what is already covered.
        """
        head = self._head
        teacher = head.with_items(self._validation.points, self._validation.targets)
        validation = self._validation + pseudo_labelled(self._pool_points, teacher)
        shortlist = pseudo_labelled(self._to_points(features), teacher)
        left = np.arange(len(shortlist))
        picks = []
        for size in _batch_sizes(min(count, len(shortlist))):
            descriptions = describe(head, shortlist[left], validation)
            finalists = np.argsort(-model.score(descriptions.alone()))[: _FINALISTS_PER_PICK * size]
            num_batches = min(_BATCHES_PER_STEP, _MOST_PAIRS // size**2 + 1)
            batches = finalists[draw_batches(len(finalists), num_batches, size, rng)]
            best = left[batches[model.score(descriptions.of_batches(batches)).argmax()]]
            head = head.with_items(shortlist.points[best], shortlist.targets[best])
            left = np.setdiff1d(left, best)
            picks.append(best)
        return np.concatenate(picks)


def by_margin(candidates: ModelCandidates, count: int, rng: np.random.Generator) -> np.ndarray:
    """The `count` most doubtful, in that order."""
    return margin.make(candidates, count, rng).cpu().numpy()


def _batch_sizes(count: int) -> list[int]:
    return [len(part) for part in np.array_split(np.arange(count), min(_NUM_STEPS, count))]
