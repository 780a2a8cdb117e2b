"""What a policy can learn from the observations so far, as a fixed number of features per source."""

from collections.abc import Mapping

import numpy as np

NUM_FEATURES = 30
_LEAST_SCALE = 0.05  # Losses are measured in the worst one, or in this.
_TINY = 1e-3


class _Mean:
    """A mean over the steps that count, in which each step leaves the earlier ones a share `kept` of their weight."""

    def __init__(self, kept: float) -> None:
        self._kept = kept
        self._total: np.ndarray | float = 0.0
        self._weight: np.ndarray | float = 0.0

    def add(self, values: np.ndarray, counts: np.ndarray | float = 1.0) -> np.ndarray:
        """The mean with this step's values in it; 0 while no step has counted."""
        self._total = self._kept * self._total + counts * values
        self._weight = self._kept * self._weight + counts
        return self._total / (self._weight + _TINY)


class LossHistory:
    """Turns each observation of N episodes, in order, into features of shape (N, K, `NUM_FEATURES`).

    Each is of about unit size, whatever the number of sources and the scale of the loss. Stored policies read the
    features by their place, so a new one goes at the end.
    """

    _loss: np.ndarray  # This and `_counts` are those of the step before.
    _counts: np.ndarray

    def __init__(self) -> None:
        self._steps = 0
        self._rise = _Mean(0.98)
        self._swing = _Mean(0.98)
        self._own_change = _Mean(0.98)
        self._harm = _Mean(0.98)
        self._recent_loss = _Mean(0.7)
        self._usual_lead = _Mean(0.97)

    def features(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        loss = observation["loss"]
        counts = observation["counts"]
        top = loss.max(1, keepdims=True)
        scale = np.maximum(np.abs(top), _LEAST_SCALE)
        gap = np.minimum((top - loss) / scale, 2)
        if not self._steps:
            self._start(loss, counts, gap)
        self._steps += 1
        chosen = counts > self._counts
        change = (loss - self._loss) / scale
        self._loss = loss
        self._counts = counts
        unsigned = self._standing(observation, top, gap) + self._recent_moves(counts, change, chosen)
        signed = self._pulls(counts, change, chosen) + self._leads(loss, counts, scale)
        features = np.empty((NUM_FEATURES, *loss.shape), np.float32)
        for place, values in enumerate(unsigned + signed):
            features[place] = values
        features[: len(unsigned)] = 2 * features[: len(unsigned)] - 1
        np.tanh(features[len(unsigned) :], out=features[len(unsigned) :])
        return np.ascontiguousarray(features.transpose(1, 2, 0))

    def _start(self, loss: np.ndarray, counts: np.ndarray, gap: np.ndarray) -> None:
        self._first_loss = loss
        self._loss = loss
        self._counts = counts
        self._recent_gap = gap
        self._recent_swing = np.zeros_like(gap)
        self._recent_share = np.zeros_like(gap)
        self._waited = np.zeros_like(gap)

    def _standing(self, observation: Mapping[str, np.ndarray], top: np.ndarray, gap: np.ndarray) -> list[np.ndarray]:
        """How close each source is to the worst, and how much is known of it. From 0 to about 1."""
        counts = observation["counts"]
        total = counts.sum(1, keepdims=True)
        self._recent_gap = 0.85 * self._recent_gap + 0.15 * gap
        return [
            np.exp(-3 * gap),
            np.exp(-15 * gap),
            np.exp(-5 * self._recent_gap),
            top.clip(0, 2),
            4 / np.sqrt(observation["support"] + 1),
            2 * counts / total,
            np.sqrt(counts / counts.max(1, keepdims=True)),
            np.minimum(8 / np.sqrt(total), 2),
            observation["remaining"],
        ]

    def _recent_moves(self, counts: np.ndarray, change: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
        """What the last few steps did. From 0 to about 1."""
        move = np.tanh(change * np.sqrt(counts.sum(1, keepdims=True)) / 2)
        self._recent_swing = 0.9 * self._recent_swing + 0.1 * np.abs(move) * ~chosen
        self._recent_share = 0.9 * self._recent_share + np.float32(0.1) * chosen
        return [(1 + move) / 2, 2 * self._recent_swing, chosen, 2 * self._recent_share]

    def _pulls(self, counts: np.ndarray, change: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
        """How a source's loss moves when others are trained on, and theirs when it is, for the size of OGD's step."""
        move = (change * self._steps**0.5).clip(-2, 2)
        is_chosen = chosen.astype(np.float32)
        is_other = is_chosen.max(1, keepdims=True) - is_chosen
        others = is_other * counts
        harm = (move * others).sum(1, keepdims=True) / (others.sum(1, keepdims=True) + _TINY)
        self._waited = (self._waited + 1) * (1 - is_chosen)
        return [
            8 * self._rise.add(move, is_other),
            8 * np.sqrt(self._swing.add(move * move, is_other)) - 1,
            2 * self._own_change.add(move, is_chosen),
            8 * self._harm.add(harm, is_chosen),
            np.log((self._waited + 1) / counts.shape[1]) / 2,
        ]

    def _leads(self, loss: np.ndarray, counts: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
        """How far each loss lies above the level of all, alone and beside its error."""
        num_sources = counts.shape[1]
        shares = counts / counts.sum(1, keepdims=True)
        level = (shares * loss).sum(1, keepdims=True)
        unit = np.maximum(np.abs(level), _LEAST_SCALE)
        lead = (loss - level) / unit
        error = 1 / np.sqrt(counts + 1)
        bounds = [lead + caution * error for caution in (1.5, 4)]
        return [
            2 * lead,
            10 * lead,
            lead / error / 3,
            4 * self._usual_lead.add(lead),
            *(10 * (bound - bound.max(1, keepdims=True)) + 1 for bound in bounds),
            20 * (loss - self._recent_loss.add(loss)) / scale,
            (loss - self._first_loss) / unit,
            2 * self._first_loss - 1,
            np.log(shares * num_sources + _TINY),
            np.log(np.full_like(level, num_sources / 5)),
            np.log(unit * 3),
        ]
