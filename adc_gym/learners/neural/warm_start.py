"""Gentle steps for a user's module that arrives trained, since those that suit new weights would undo its training."""

import copy

import torch
from torch import Tensor, nn

from adc_gym.core.collection import Collection
from adc_gym.core.state import Stateful
from adc_gym.learners.neural.predictor import NetworkPredictor
from adc_gym.learners.neural.update import Update

_GENTLEST_PACE = 1 / 30
_TRAINED_LOSS_SHARE = 0.5  # Of the loss under shuffled labels.
_LEAST_EVIDENCE = 2.3  # In standard deviations of that loss.
_NUM_SHUFFLES = 100
_ENOUGH_LABELS = 32  # To be sure that a module is untrained.
_MOST_JUDGED = 256
_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


class WarmStart(Stateful):
    """Judges the starting weights by the bought labels, and sets the pace of the updates to match.

    The first few labels may be too few to tell, so it looks again whenever they have doubled. If the starting weights
    then turn out to be trained, the run goes back to them.
    """

    STATE = ("_judged_at", "_is_settled")

    def __init__(self, start: NetworkPredictor) -> None:
        self._start = NetworkPredictor(copy.deepcopy(start.network), start.objective, start.runner)
        self._judged_at = 0
        self._is_settled = False

    def review(self, collection: Collection, update: Update) -> None:
        if self._is_settled or len(collection) < max(2 * self._judged_at, 1):
            return
        self._judged_at = len(collection)
        pace = self._pace(collection)
        self._is_settled = pace < 1 or len(collection) >= _ENOUGH_LABELS
        if pace < 1:
            update.pace.fill_(pace)
        if pace < 1 and update.updates_done:
            for network in (update.last, update.average):
                network.load_state_dict(self._start.network.state_dict())

    def _pace(self, collection: Collection) -> float:
        """The share of the loss that is left to learn; 1 for an untrained module."""
        every = len(collection) // _MOST_JUDGED + 1
        chunks = collection.inputs[::every].split(self._start.chunk_size(collection.inputs.shape[1:]))
        outputs = torch.cat([self._start.predict(chunk) for chunk in chunks])
        labels = collection.labels[::every]

        def loss(given: Tensor) -> Tensor:
            return self._start.objective.assess(outputs, given)[0].mean()

        generator = torch.Generator().manual_seed(0)
        orders = [torch.randperm(len(labels), generator=generator) for _ in range(_NUM_SHUFFLES)]
        shuffled = torch.stack([loss(labels[order]) for order in orders])
        own = loss(labels)
        is_clear = shuffled.mean() - own > _LEAST_EVIDENCE * shuffled.std()
        if is_clear and 0 <= own < _TRAINED_LOSS_SHARE * shuffled.mean():
            return max(float(own / shuffled.mean()), _GENTLEST_PACE)
        return _GENTLEST_PACE if _has_trained_norms(self._start.network) else 1.0


def _has_trained_norms(network: nn.Module) -> bool:
    """A pretrained backbone under a new last layer answers at random, but its gains have left their common start."""
    gains = [layer.weight for layer in network.modules() if isinstance(layer, _NORMS)]
    return any(gain is not None and gain.requires_grad and gain.min() < gain.max() for gain in gains)
