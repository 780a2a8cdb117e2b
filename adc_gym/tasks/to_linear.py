"""From a task on data to a `LinearTask`."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import Tensor

from adc_gym.data.split import Split
from adc_gym.errors import InputError, require_count
from adc_gym.tasks.linear import LinearTask, Projection, RewardMoments, mean_and_spread, summed_half_squared_error
from adc_gym.tasks.task import Task

_REWARD_SHARE = 0.2
_MOST_REWARD_ITEMS = 1000  # Per source.
_LEAST_SOURCE_SIZE = 2  # An item to sell, and one for the reward.
_ITEMS_FOR_PROJECTION = 4000
_LEAST_VARIANCE = 1e-4  # Of a component of standardised inputs. Whitening a weaker one would blow up rounding errors.
_ITEMS_AT_ONCE = 4096
_BRIGHTEST = 255


def linear_task(
    task: Task, *, num_sources: int | None = None, num_features: int = 32, num_items: int = 5000
) -> LinearTask:
    """The task's items under a linear head with squared loss, which `gym.make_vec` trains for all episodes at once.

    Args:
        task: A classification or regression task in which every label costs 1.
        num_sources: How many of its sources an episode gets; by default all.
        num_features: The most features: the inputs' principal components, and a constant.
        num_items: The most items to sell from each source.
    """
    _check(task, num_sources)
    require_count("num_features", num_features, 2)
    require_count("num_items", num_items)
    on_sale, for_reward = task.pool.hold_out(_REWARD_SHARE, most=_MOST_REWARD_ITEMS)
    on_sale = on_sale.subset(on_sale.ranks < num_items)
    projection = _fit_projection(task, on_sale.sample(_ITEMS_FOR_PROJECTION), num_features)
    tested = np.arange(len(task.test))
    return LinearTask(
        name=task.name,
        drawn_from=task.source_names,
        num_sources=num_sources or len(task.source_names),
        rows=torch.cat([_features(on_sale, projection), _targets(task, on_sale)], 1),
        row_sources=on_sale.sources,
        reward=_reward_moments(task, for_reward, projection),
        test=Split(_features(task.test, projection), task.test.take_labels(tested).cpu(), tested, task.test.sources),
        projection=projection,
        objective=replace(task.objective, loss=summed_half_squared_error),
        budget=task.budget,
        sources_are_labels=task.sources_are_labels,
        encoder=task.encoder,
    )


def _check(task: Task, num_sources: int | None) -> None:
    if not isinstance(task, Task) or task.objective.kind not in ("classification", "regression"):
        raise InputError(f"linear_task needs a classification or regression task on data, not {task!r}")
    if any(price != 1 for price in task.prices.values()):
        raise InputError("in a linear task every label costs 1, but this task has prices")
    for name, size in zip(task.source_names, task.sizes, strict=True):
        if size < _LEAST_SOURCE_SIZE:
            raise InputError(f"the source {name!r} has {size} items in the pool, too few to sell some and keep others")
    if num_sources is not None:
        require_count("num_sources", num_sources, 2)
        if num_sources > len(task.source_names):
            raise InputError(f"num_sources is {num_sources}, but the task has {len(task.source_names)} sources")


def _inputs(split: Split, index: np.ndarray) -> Tensor:
    """As a network is given them."""
    inputs = split.take_inputs(index).cpu()
    return inputs / _BRIGHTEST if inputs.dtype == torch.uint8 and inputs.ndim > 2 else inputs


def _fit_projection(task: Task, sample: Split, num_features: int) -> Projection:
    """It reads no label. The ids of hashed words, which end a row, are no measurements and are left out."""
    inputs = _inputs(sample, np.arange(len(sample))).flatten(1).double()
    inputs = inputs[:, : inputs.shape[1] - getattr(task.encoder, "num_tokens", 0)]
    inputs = inputs.where(inputs.isfinite(), torch.nan)
    mean = inputs.nanmean(0).nan_to_num()
    centred = (inputs - mean).nan_to_num()
    spread = centred.std(0, correction=0) if inputs.shape[1] else mean
    if not spread.any():
        raise InputError("linear_task needs numbers, categories, pixels or pretrained features that vary between items")
    spread = spread.where(spread > 0, torch.inf)
    pca = PCA(min(num_features - 1, *inputs.shape), random_state=0).fit((centred / spread).numpy())
    kept = pca.explained_variance_ > _LEAST_VARIANCE
    whitening = torch.from_numpy(pca.components_[kept].T / np.sqrt(pca.explained_variance_[kept]))
    projection = Projection(len(mean), whitening.shape[1] + 1)
    projection.mean.copy_(mean)
    projection.components.copy_(whitening / spread[:, None])
    return projection


def _features(split: Split, projection: Projection) -> Tensor:
    chunks = np.array_split(np.arange(len(split)), len(split) // _ITEMS_AT_ONCE + 1)
    return torch.cat([projection(_inputs(split, chunk)) for chunk in chunks])


def _targets(task: Task, split: Split) -> Tensor:
    labels = split.take_labels(np.arange(len(split))).cpu()
    if task.classes:
        return torch.eye(len(task.classes), dtype=torch.float32)[labels.long()]
    return labels.reshape(len(labels), -1).float()


def _reward_moments(task: Task, split: Split, projection: Projection) -> RewardMoments:
    features = _features(split, projection)
    targets = _targets(task, split)
    if task.classes:
        label_mean = torch.zeros_like(targets[0])
        label_spread = torch.ones_like(targets[0])
    else:
        label_mean, label_spread = mean_and_spread(targets)
    targets = (targets - label_mean) / label_spread
    rows = torch.cat([features, targets], 1)
    members = [torch.from_numpy(split.sources == source) for source in range(len(task.source_names))]
    products = torch.stack([rows[own].T @ features[own] / own.sum() for own in members])
    squares = torch.stack([targets[own].square().sum(1).mean() for own in members])
    return RewardMoments(products, squares, label_mean, label_spread)
