"""Putting columns of numbers on one scale, whatever their offset, skew and outliers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr, ndtri

LARGEST_SCORE = 20  # In standard deviations, so that one wild value cannot swamp a batch.
_ROWS_SAMPLED = 20_000
_NORMAL_QUARTILE_RANGE = 1.349
_SWAMPING = 4  # A standard deviation of so many times the middle's own spread leaves the middle no room.
_SWAMPING_IF_SPARSE = 16  # The same for the rest of a column that mostly holds one value.
_FENCE = 10  # In spreads of the middle.
_GAP = 3  # Outliers lie this many times further out than all other values. A long tail has no such gap.
_RANK_LEVELS = ndtr(np.linspace(-3, 3, 33))
_LARGE_OFFSET = 2**12  # In spreads. Beyond it, float32 keeps too few of the digits that vary.


def fit_scale(values: np.ndarray) -> dict[str, Any]:
    """The `mean` and `spread` of a column without NaN, and what else `scaled` needs for it.

    A column with outliers is measured without them, and gets the `limits` that they are moved to. A column with a
    long tail gets `knots`, which map its values to the normal `scores` of their ranks.
    """
    if not len(values):
        return {"mean": 0.0, "spread": 1.0}
    plain = {"mean": float(values.mean()), "spread": float(values.std()) or 1.0}
    middle, spread, swamping = _middle(values[:: len(values) // _ROWS_SAMPLED + 1])
    if not spread or values.std() <= swamping * spread:
        return plain
    distances = np.abs(values - middle)
    inner = values[distances <= _FENCE * spread]
    outer = distances[distances > _FENCE * spread]
    # A tail may reach past the fence, so the gap is looked for all along it.
    reaches = np.append(np.abs(inner - middle).max(), np.unique(outer))
    gaps = np.flatnonzero(reaches[1:] > _GAP * reaches[:-1])
    usual = values[distances <= reaches[gaps[0]]] if len(gaps) else values
    if 0 < usual.std() <= swamping * spread:
        limits = [float(usual.min() - usual.std()), float(usual.max() + usual.std())]
        return {"mean": float(usual.mean()), "spread": float(usual.std()), "limits": limits}
    knots, owners = np.unique(np.quantile(values, _RANK_LEVELS), return_inverse=True)
    levels = np.bincount(owners, _RANK_LEVELS) / np.bincount(owners)
    return plain | {"knots": knots.tolist(), "scores": ndtri(levels).tolist()}


def _middle(values: np.ndarray) -> tuple[float, float, float]:
    """The median, the spread of the values around it, and how many times that would swamp them."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    if high > low:
        return median, (high - low) / _NORMAL_QUARTILE_RANGE, _SWAMPING
    others = np.abs(values[values != median] - median)
    return median, float(np.median(others)) if len(others) else 0.0, _SWAMPING_IF_SPARSE


def scaled(values: np.ndarray, scale: Mapping[str, Any]) -> list[np.ndarray]:
    """The column's standard scores, and for a long tail also the scores of its ranks. NaN stays NaN."""
    limited = values.clip(*scale["limits"]) if "limits" in scale else values
    columns = [((limited - scale["mean"]) / scale["spread"]).clip(-LARGEST_SCORE, LARGEST_SCORE)]
    if "knots" in scale:
        columns.append(np.interp(values, scale["knots"], scale["scores"]))
    return columns


def num_scaled(scale: Mapping[str, Any]) -> int:
    """How many columns `scaled` gives."""
    return 1 + ("knots" in scale)


def label_offset(labels: np.ndarray) -> np.ndarray:
    """What to take from regression labels for float32 to hold them: their median if they are far from 0, else 0."""
    low, median, high = np.quantile(labels[:: len(labels) // _ROWS_SAMPLED + 1], [0.05, 0.5, 0.95], axis=0)
    return np.where((high > low) & (np.abs(median) > _LARGE_OFFSET * (high - low)), median, 0.0)


@dataclass(frozen=True)
class ScalingEncoder:
    """Scales the columns of an array of shape (n, columns) as those of a table are."""

    scales: list[dict[str, Any]]

    @classmethod
    def fit(cls, rows: Any) -> "ScalingEncoder | None":
        """None if plain standard scores in float32, which the models work out themselves, would do."""
        scales = [fit_scale(column[~np.isnan(column)]) for column in doubles(rows).T]
        for scale in scales:
            if "limits" in scale or "knots" in scale or abs(scale["mean"]) > _LARGE_OFFSET * scale["spread"]:
                return cls(scales)
        return None

    def encode(self, array: Any, device: str | None = None) -> "_ScaledRows":
        return _ScaledRows(array, self.scales)


@dataclass(frozen=True)
class _ScaledRows:
    array: Any
    scales: Sequence[Mapping[str, Any]]

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        pairs = zip(doubles(self.array[ids]).T, self.scales, strict=True)
        return np.stack([each for column, scale in pairs for each in scaled(column, scale)], 1, dtype=np.float32)


def doubles(rows: Any) -> np.ndarray:
    return rows.double().numpy(force=True) if isinstance(rows, torch.Tensor) else np.asarray(rows, float)
