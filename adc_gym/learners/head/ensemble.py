"""Kernel ridge, corrected by the class names and averaged with extra trees as far as leave-one-out bears them out."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from adc_gym.learners.head.calibration import fit_share
from adc_gym.learners.head.kernels import Kernel
from adc_gym.learners.head.products import inner_products
from adc_gym.learners.head.ridge import KernelRidge, fit_ridge
from adc_gym.learners.head.trees import Forest, fit_forest
from adc_gym.learners.head.views import Views

MIN_FOREST_LABELS = 8
NAME_SOFTNESS = 0.5
# Held-out errors flatter the kernel, which was tuned on them, and wrong the forest, of which few trees are out of bag.
FOREST_ALLOWANCE = 0.25


@dataclass(frozen=True)
class Ensemble:
    """Predicts the mean of the targets: one-hot rows, or standard scores. A part that does not apply is None.

    Attributes:
        ridge: Predicts the targets less the offset and, in further columns, what the names say less the offset.
        offset: The prediction far from any label.
        names: The prototypes found from the class names, shape (classes, d).
        name_share: How far the names serve as the ridge's prior mean, from 0 to 1.
        forest: On the table, as given and in the kernel's metric.
        forest_share: Its weight, from 0 to 1.
    """

    ridge: KernelRidge
    offset: float
    names: Tensor | None
    name_share: float
    forest: Forest | None
    forest_share: float

    def __call__(self, views: Views) -> Tensor:
        """Shape (n, outputs)."""
        return self.combine(views, self.ridge(views))

    def combine(self, views: Views, ridge_outputs: Tensor) -> Tensor:
        """The same, given what the ridge says."""
        means = ridge_outputs + self.offset
        if self.names is not None:
            means, fitted_names = means.chunk(2, dim=1)
            means = means + self.name_share * (_name_probabilities(views, self.names) - fitted_names)
        if self.forest is not None:
            means = means.lerp(self.forest(_forest_table(self.ridge.kernel, views)), self.forest_share)
        return means


def fit_ensemble(
    kernel: Kernel, views: Views, targets: Tensor, num_classes: int, names: Tensor | None, seed: int
) -> tuple[Ensemble, Tensor]:
    """An ensemble for targets of shape (n, outputs), and its leave-one-out predictions of the same shape."""
    offset = 1 / num_classes if num_classes else 0.0
    columns = targets if names is None else torch.cat([targets, _name_probabilities(views, names)], dim=1)
    ridge, held_out = fit_ridge(kernel, views, columns - offset, torch.Generator().manual_seed(seed))
    held_out = held_out + offset

    name_share = 0.0
    if names is not None:
        # Ridge is linear in its targets, so a prior mean adds whatever of it the ridge fails to reproduce.
        held_out, fitted_names = held_out.chunk(2, dim=1)
        correction = columns[:, num_classes:] - fitted_names
        name_share = fit_share(correction, targets - held_out)
        held_out = held_out + name_share * correction

    forest = None
    forest_share = 0.0
    if views.table.shape[1] and len(targets) >= MIN_FOREST_LABELS:
        labels = targets.argmax(1) if num_classes else targets
        forest, votes = fit_forest(_forest_table(kernel, views), labels, num_classes, np.random.default_rng(seed))
        forest_share = min(1.0, fit_share(votes - held_out, targets - held_out) + FOREST_ALLOWANCE)
        held_out = held_out.lerp(votes, forest_share)
    return Ensemble(ridge, offset, names, name_share, forest, forest_share), held_out


def _name_probabilities(views: Views, names: Tensor) -> Tensor:
    return inner_products(views.smoothed, NAME_SOFTNESS * names).softmax(1)


def _forest_table(kernel: Kernel, views: Views) -> Tensor:
    is_mixed = kernel.mixing.any(0)
    return torch.cat([views.table, kernel.project(views)[:, is_mixed]], dim=1)
