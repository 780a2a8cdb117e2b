"""Giving a learner's batches the augmentation that its rule names."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from adc_gym.core.collection import Collection
from adc_gym.core.state import Stateful
from adc_gym.data.array_images import is_image
from adc_gym.learners.base import Learner, Recipe
from adc_gym.learners.neural.augment import augment, keeps_identity
from adc_gym.learners.neural.invariances import Invariances
from adc_gym.learners.reading import candidates_of

_MIRROR_CHECKS = (0.1, 0.2, 0.4)  # Shares of the updates.
_MOST_CHECKED = 1000


class Augmenter(Stateful):
    """It leaves alone whatever is not an image, or has a label that moves with the image.

    Attributes:
        invariances: What `auto` has found.
        mirrors: Under the other modes, whether each class is mirrored.
    """

    STATE = ("invariances", "mirrors", "_checks_due")

    def __init__(self, collection: Collection, recipe: Recipe, num_updates: int, generator: torch.Generator) -> None:
        applies = recipe.objective.tolerates_shifts and is_image(collection.inputs)
        num_classes = len(recipe.objective.classes)
        self._mode = recipe.rule.augment if applies else "none"
        self._generator = generator
        self.invariances = Invariances(num_classes, recipe.device)
        self.mirrors = torch.full((num_classes,), self._mode == "mirror", device=recipe.device)
        self._checks_due = [share * num_updates for share in _MIRROR_CHECKS if self._mode == "auto-mirror"]

    def __call__(self, images: Tensor, labels: Tensor, learner: Learner) -> Tensor:
        if self._mode == "none":
            return images
        if self._mode == "auto":
            progress = learner.updates_done / learner.num_updates
            bought = learner.collection
            self.invariances.review(
                bought.inputs, bought.labels, partial(_classify, learner), progress, self._generator
            )
            return self.invariances.augment(images, labels, progress, self._generator)
        if self._checks_due and learner.updates_done >= self._checks_due[0]:
            self._checks_due.pop(0)
            self._check_mirrors(learner)
        return augment(images, self.mirrors[labels], self._generator)

    def _check_mirrors(self, learner: Learner) -> None:
        """The model has never seen a class mirrored until that class passes, so the test is out of sample."""
        every = max(len(learner.collection) // _MOST_CHECKED, 1)
        labels = learner.collection.labels[::every]
        undecided = ~self.mirrors[labels]
        if undecided.any():
            predicted = _classify(learner, learner.collection.inputs[::every][undecided].flip(3))
            self.mirrors |= keeps_identity(labels[undecided], predicted, len(self.mirrors))


def _classify(learner: Learner, images: Tensor) -> Tensor:
    return candidates_of(learner, images.__getitem__, np.arange(len(images))).probabilities().argmax(1)
