"""Image augmentation with only those changes that the bought labels survive.

Training starts on unchanged images. A few times, early in the run, every change not yet in use is tried at full
strength on bought images that the model gets right. The model has never been trained under that change, so its
answers show whether the labels depend on what the change alters: position, angle, size, brightness, colour or side.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from adc_gym.core.state import Stateful
from adc_gym.learners.neural.augment import keeps_identity
from adc_gym.learners.neural.changes import Change, change_images

Classifier = Callable[[Tensor], Tensor]

_TRIALS = (0.05, 0.1, 0.2, 0.4)  # Shares of the updates.
_TRIAL_ITEMS = 1000
_CHUNK_SIZE = 128
_LEAST_SKILL = 0.6  # Mean recall on unchanged images. A model that always says the same would pass any trial.
_LEAST_KEPT = 0.7  # The share of right answers that must stay right, in the mean over the classes.
_VETO = 2.0  # Standard errors by which one class must lose more answers than it keeps, to refuse a change alone.
_WARPED_SHARE = 0.7  # Interpolation blurs, so the other images stay sharp.
_FADE = 0.15  # Over this last share of the updates, the share of changed images falls to zero.


class Invariances(Stateful):
    """Finds the changes that keep the labels, and applies them.

    A change holds for all classes or for none, since a model would learn to tell the classes by its blur and edges.
    Only the mirror, which leaves no such trace, is decided for each class: it suits a shirt, and not a left arrow.

    Attributes:
        allowed: Shape (classes, len(Change)). Once allowed, a change stays so.
        trials_done: How many of the trials' times have passed.
    """

    STATE = ("allowed", "trials_done")

    def __init__(self, num_classes: int, device: torch.device) -> None:
        self.allowed = torch.zeros((num_classes, len(Change)), dtype=torch.bool, device=device)
        self.trials_done = 0

    def review(
        self, images: Tensor, labels: Tensor, classify: Classifier, progress: float, generator: torch.Generator
    ) -> None:
        """Try the changes not yet allowed, if a trial is due.

        Args:
            images: All bought images, shape (n, C, H, W).
            labels: Their classes, shape (n,).
            classify: The model's class for each of a batch of images.
            progress: The share of the run's updates that are done.
            generator: On the images' device.
        """
        trials_due = sum(progress >= share for share in _TRIALS)
        if trials_due <= self.trials_done:
            return
        self.trials_done = trials_due
        if self.allowed.all():
            return
        sample = torch.randperm(len(labels), generator=generator, device=labels.device)[:_TRIAL_ITEMS]
        predicted = torch.cat([classify(chunk) for chunk in images[sample].split(_CHUNK_SIZE)])
        hits, totals = _hits_by_class(labels[sample], predicted)
        if (hits / totals).mean() >= _LEAST_SKILL:
            known = sample[predicted == labels[sample]]
            self._try_changes(images[known], labels[known], classify, generator)

    def augment(self, images: Tensor, labels: Tensor, progress: float, generator: torch.Generator) -> Tensor:
        """Give each image its own random amount of every change that is allowed for its class."""
        count = len(images)
        amounts = 2 * torch.rand((count, len(Change)), generator=generator, device=images.device) - 1
        warp_draws, fade_draws = torch.rand((2, count, 1), generator=generator, device=images.device)
        amounts *= self.allowed[labels]
        amounts[:, Change.ROTATE : Change.BEND + 1] *= warp_draws < _WARPED_SHARE
        amounts *= fade_draws < (1 - progress) / _FADE
        return change_images(images, amounts, generator)

    def _try_changes(self, images: Tensor, labels: Tensor, classify: Classifier, generator: torch.Generator) -> None:
        def classify_changed(change: Change, amount: int) -> Tensor:
            amounts = torch.zeros((_CHUNK_SIZE, len(Change)), device=images.device)
            amounts[:, change] = amount
            chunks = images.split(_CHUNK_SIZE)
            return torch.cat([classify(change_images(chunk, amounts[: len(chunk)], generator)) for chunk in chunks])

        for change in Change:
            if self.allowed[:, change].all():
                continue
            if change is Change.MIRROR:
                self.allowed[:, change] |= keeps_identity(labels, classify_changed(change, 1), len(self.allowed))
            else:
                extremes = [1] if change is Change.PATCH else [1, -1]
                self.allowed[:, change] = all(labels_survive(labels, classify_changed(change, end)) for end in extremes)


def labels_survive(labels: Tensor, predicted: Tensor) -> bool:
    """Whether changed images mostly keep their class, with no class that clearly loses most of its own."""
    kept, totals = _hits_by_class(labels, predicted)
    lost = totals - kept
    vetoes = lost - kept >= _VETO * totals.sqrt()
    return bool((kept / totals).mean() >= _LEAST_KEPT) and not vetoes.any()


def _hits_by_class(labels: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """The right answers and the items of each class that occurs."""
    totals = labels.bincount()
    hits = labels[predicted == labels].bincount(minlength=len(totals))
    occurs = totals > 0
    return hits[occurs], totals[occurs]
