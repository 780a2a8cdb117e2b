"""Numbers from the ensemble, in the labels' own units."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from adc_gym.learners.head.boosting import fit_boosting
from adc_gym.learners.head.calibration import fit_share
from adc_gym.learners.head.ensemble import Ensemble, fit_ensemble
from adc_gym.learners.head.kernels import Kernel
from adc_gym.learners.head.trees import Forest
from adc_gym.learners.head.views import Views

MIN_BOOSTING_LABELS = 100
BOOSTING_ALLOWANCE = 1.3  # Its held-out errors come from fewer labels, and those of the tuned kernel flatter.
MIN_SCALE = 1e-12


@dataclass(frozen=True)
class Regressor:
    """A fitted model.

    Attributes:
        ensemble: Predicts standard scores.
        mean: The labels' mean, shape (outputs,).
        scale: Their standard deviation.
        boosted: On the table and the sources, for a single output.
        boosted_share: Its weight, from 0 to 1.
    """

    ensemble: Ensemble
    mean: Tensor
    scale: Tensor
    boosted: Forest | None = None
    boosted_share: float = 0.0

    def predict(self, views: Views) -> Tensor:
        """Shape (n, outputs)."""
        scores = self.ensemble(views)
        if self.boosted is not None:
            scores = scores.lerp(self.boosted(views.table_and_sources()), self.boosted_share)
        return scores * self.scale + self.mean


def fit_regressor(
    kernel: Kernel, views: Views, labels: Tensor, *, thorough: bool, seed: int
) -> tuple[Regressor, Tensor]:
    """A regressor for labels of shape (n, outputs), and its leave-one-out predictions."""
    targets, mean, scale = standardise(labels)
    ensemble, held_out = fit_ensemble(kernel, views, targets, 0, None, seed)
    boosted = None
    share = 0.0
    if thorough and views.table.shape[1] and labels.shape[1] == 1 and len(labels) >= MIN_BOOSTING_LABELS:
        boosted, votes = fit_boosting(views.table_and_sources(), targets, np.random.default_rng(seed))
        share = min(1.0, BOOSTING_ALLOWANCE * fit_share(votes - held_out, targets - held_out))
        held_out = held_out.lerp(votes, share)
    return Regressor(ensemble, mean, scale, boosted, share), held_out * scale + mean


def standardise(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The standard scores of labels of shape (n, outputs), their mean and their scale."""
    mean = labels.mean(0)
    scale = labels.std(0, correction=0).clamp(min=MIN_SCALE)
    return (labels - mean) / scale, mean, scale
