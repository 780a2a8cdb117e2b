"""Gentle steps for a user's module that arrives trained, since those that suit new weights would undo its training."""

import copy

import torch
from torch import Tensor, nn

from adc_gym.core.collection import Collection
from adc_gym.core.state import Stateful
from adc_gym.learners.neural.predictor import NetworkPredictor
from adc_gym.learners.neural.update import Update

_BACKBONE_PACE = 1 / 30  # For pretrained layers that do not yet give the answers.
_TRAINED_LOSS_SHARE = 0.5  # Of the loss under shuffled labels.
_PACE_POWER = 2
_LEAST_EVIDENCE = 2.3  # In standard deviations of that loss.
_NUM_SHUFFLES = 100
_ENOUGH_LABELS = 32  # To be sure that a module is untrained.
_MOST_JUDGED = 256
_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


class WarmStart(Stateful):
    """Judges the starting weights by the bought labels, whenever their number has doubled.

    The pace of a trained module's updates falls with the share of the loss that it has left to learn. The first few
    labels may be too few to tell. If the starting weights turn out later to be trained, the run goes back to them.
    """

    STATE = ("_judged_at", "_is_trained")

    def __init__(self, start: NetworkPredictor) -> None:
        self._start = NetworkPredictor(copy.deepcopy(start.network), start.objective, start.runner)
        self._judged_at = 0
        self._is_trained = False

    def review(self, collection: Collection, update: Update) -> None:
        is_surely_untrained = not self._is_trained and self._judged_at >= _ENOUGH_LABELS
        if is_surely_untrained or len(collection) < max(2 * self._judged_at, 1):
            return
        self._judged_at = len(collection)
        share_left, beats_chance = self._judge(collection)
        has_trained_norms = _has_trained_norms(self._start.network)
        if not self._is_trained and (beats_chance or has_trained_norms):
            self._is_trained = True
            update.smoothing = 0.0  # It would pull at the answers that are right already.
            for network in (update.last, update.average) if update.updates_done else ():
                network.load_state_dict(self._start.network.state_dict())
        if self._is_trained:
            update.pace.fill_((share_left / _TRAINED_LOSS_SHARE) ** _PACE_POWER if beats_chance else _BACKBONE_PACE)

    def _judge(self, collection: Collection) -> tuple[float, bool]:
        """The loss as a share of that under shuffled labels, and whether it is clearly less."""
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
        share = float((own / shuffled.mean()).nan_to_num(1)) if own >= 0 else 1.0
        is_clear = bool(shuffled.mean() - own > _LEAST_EVIDENCE * shuffled.std())
        return share, is_clear and share < _TRAINED_LOSS_SHARE


def _has_trained_norms(network: nn.Module) -> bool:
    """A pretrained backbone under a new last layer answers at random, but its gains have left their common start."""
    gains = [layer.weight for layer in network.modules() if isinstance(layer, _NORMS)]
    return any(gain is not None and gain.requires_grad and gain.min() < gain.max() for gain in gains)
