"""Finding images that are nearly the same, such as the frames of one video."""

import numpy as np
import torch

from adc_gym.data.copies import group_sizes, joined, linked, only_where

THUMBNAIL_SIDE = 8
# Near copies are linked by steps of at most such a share of the typical distance between two images...
_STEPS = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3)
_ISOLATION = 2  # ...and all others are this many steps away. Digits that merely look alike shade into each other.
_NUM_NEIGHBOURS = 12
_ROWS_AT_ONCE = 1024
_REACH = 4096  # How far along the main axis of the images neighbours are looked for.
_ROWS_FOR_AXIS = 1000
_SHARED_LABEL = 0.8
_NOTICEABLE_SHARE = 0.05  # Fewer near copies than this are look-alikes, which new data will have too.


def image_copies(equal: np.ndarray, thumbnails: np.ndarray, cells: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The grouping of equal and nearly equal images.

    Args:
        equal: The grouping of equal images.
        thumbnails: One row per image, channel by channel.
        cells: A number for each image's pair of source and class.
        classes: Each image's class; all 0 if there are none.
    """
    near = near_images(thumbnails, classes)
    has_near_copy = group_sizes(near) > group_sizes(equal)
    noticeable = has_near_copy.mean() >= _NOTICEABLE_SHARE
    for groups in [joined(equal, near), equal] if noticeable else [equal]:
        if not _fill_their_cells(groups, cells):
            return groups
    return np.arange(len(equal))


def near_images(thumbnails: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The grouping of isolated clusters. Where classes differ within one, the small differences are the task."""
    num_images = len(thumbnails)
    points = torch.from_numpy(thumbnails).float()
    points = points - points.mean(1, keepdim=True)  # Brightness flickers.
    points -= points.mean(0)
    sample = points[np.random.default_rng(0).permutation(num_images)[:_ROWS_FOR_AXIS]]
    typical = float(torch.pdist(sample).median())
    first, second, distances = _neighbours(points, torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -1])
    groups = np.arange(num_images)
    shows_something = np.ptp(thumbnails.reshape(num_images, -1, THUMBNAIL_SIDE**2), axis=2).any(axis=1)
    for step in _STEPS:
        tight, loose = (distances <= reach * step * typical for reach in (1, _ISOLATION))
        clusters = linked(num_images, first[tight], second[tight])
        isolated = group_sizes(clusters) == group_sizes(linked(num_images, first[loose], second[loose]))
        groups = joined(groups, only_where(clusters, isolated & shows_something & _share_a_class(clusters, classes)))
    return groups


def _neighbours(points: torch.Tensor, axis: torch.Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of each point and its nearest ones, with their distances. The cost is linear in the points."""
    order = (points @ axis).argsort(stable=True)
    ordered = points[order]
    count = min(_NUM_NEIGHBOURS + 1, len(points))
    found = []
    distances = []
    for start in range(0, len(points), _ROWS_AT_ONCE):
        low = max(start - _REACH, 0)
        end = start + _ROWS_AT_ONCE
        nearest = torch.cdist(ordered[start:end], ordered[low : end + _REACH]).topk(count, largest=False)
        found.append(order[low + nearest.indices])
        distances.append(nearest.values)
    return order.numpy().repeat(count), torch.cat(found).numpy().ravel(), torch.cat(distances).numpy().ravel()


def _share_a_class(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    most = np.zeros(groups.max() + 1)
    np.maximum.at(most, groups, group_sizes(_pairs(groups, classes)))
    return most[groups] >= _SHARED_LABEL * group_sizes(groups)


def _fill_their_cells(groups: np.ndarray, cells: np.ndarray) -> bool:
    """Whether most groups are simply how a class looks in a source, which leaves nothing else to test it on."""
    filling = group_sizes(_pairs(groups, cells)) > group_sizes(cells) / 2
    grouped = group_sizes(groups) > 1
    return bool(filling[grouped].sum() > grouped.sum() / 2)


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.unique(first.astype(np.int64) * (second.max() + 1) + second, return_inverse=True)[1]
