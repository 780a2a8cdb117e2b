"""Numbers from the ensemble, in the labels' own units, with a local estimate of their error."""

from dataclasses import dataclass

import torch
from torch import Tensor

from adc_gym.learners.head.ensemble import Ensemble, fit_ensemble
from adc_gym.learners.head.kernels import Kernel
from adc_gym.learners.head.views import Views

MIN_SCALE = 1e-12
DOUBT_NEIGHBOURS = 30


@dataclass(frozen=True)
class Regressor:
    """A fitted model.

    Attributes:
        ensemble: Predicts standard scores.
        mean: The labels' mean, shape (outputs,).
        scale: Their standard deviation.
        points: The labelled items' features.
        squared_errors: Their leave-one-out errors, in the labels' units squared.
    """

    ensemble: Ensemble
    mean: Tensor
    scale: Tensor
    points: Tensor
    squared_errors: Tensor

    def predict(self, views: Views) -> Tensor:
        """Shape (n, outputs)."""
        return self.ensemble(views) * self.scale + self.mean

    def doubt(self, views: Views) -> Tensor:
        """The expected squared error: the mean over the nearest labelled items."""
        distances = torch.cdist(self.ensemble.ridge.kernel.features(views), self.points)
        nearest = distances.topk(min(DOUBT_NEIGHBOURS, len(self.points)), largest=False).indices
        return self.squared_errors[nearest].mean(1)


def fit_regressor(kernel: Kernel, views: Views, labels: Tensor, *, seed: int) -> tuple[Regressor, Tensor]:
    """A regressor for labels of shape (n, outputs), and its leave-one-out predictions."""
    targets, mean, scale = standardise(labels)
    ensemble, held_out = fit_ensemble(kernel, views, targets, 0, None, seed)
    predictions = held_out * scale + mean
    squared_errors = (predictions - labels).square().mean(1)
    return Regressor(ensemble, mean, scale, kernel.features(views), squared_errors), predictions


def standardise(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The standard scores of labels of shape (n, outputs), their mean and their scale."""
    mean = labels.mean(0)
    scale = labels.std(0, correction=0).clamp(min=MIN_SCALE)
    return (labels - mean) / scale, mean, scale
