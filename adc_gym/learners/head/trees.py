"""Extremely randomised trees, grown by scikit-learn and kept as plain arrays."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

NUM_TREES = 64
NUM_FOLDS = 8
FEATURE_SHARE = 0.33
MAX_FEATURES = 32
MAX_LEAF_VALUES = 2**24
LEVELS_PER_CHECK = 4


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one list. A leaf is its own child.

    Attributes:
        roots: The first node of each tree.
        columns: The column that each node tests.
        thresholds: Larger values go to the second child.
        children: Shape (nodes, 2).
        values: What each node predicts, shape (nodes, outputs).
    """

    roots: Tensor
    columns: Tensor
    thresholds: Tensor
    children: Tensor
    values: Tensor

    def __call__(self, table: Tensor) -> Tensor:
        """The mean over the trees, shape (n, outputs)."""
        if torch.compiler.is_exporting():
            return self._in_fixed_steps(table)
        cells = table.contiguous().numpy().ravel()
        columns = self.columns.numpy()
        thresholds = self.thresholds.numpy()
        children = self.children.numpy().ravel()
        leaves = np.repeat(self.roots.numpy(), len(table))
        row_starts = np.tile(np.arange(len(table)) * table.shape[1], len(self.roots))
        moving = np.arange(len(leaves))
        while len(moving):
            nodes = leaves[moving]
            starts = row_starts[moving]
            for _ in range(LEVELS_PER_CHECK):
                goes_right = cells.take(starts + columns.take(nodes)) > thresholds.take(nodes)
                nodes = children.take(2 * nodes + goes_right)
            leaves[moving] = nodes
            moving = moving[children.take(2 * nodes) != nodes]
        return F.embedding_bag(torch.from_numpy(leaves).view(len(self.roots), len(table)).T, self.values)

    def _in_fixed_steps(self, table: Tensor) -> Tensor:
        """The same without a test on the data, which a graph cannot hold."""
        nodes = self.roots.expand(table.shape[0], -1)
        children = self.children.flatten()
        for _ in range(self.depth):
            goes_right = table.gather(1, self.columns[nodes]) > self.thresholds[nodes]
            nodes = children[2 * nodes + goes_right.long()]
        return self.values[nodes].mean(1)

    @property
    def depth(self) -> int:
        """That of the deepest tree."""
        children = np.array(self.children.tolist())
        nodes = np.array(self.roots.tolist())
        depth = 0
        while len(nodes := nodes[children[nodes, 0] != nodes]):
            nodes = children[nodes].ravel()
            depth += 1
        return depth


class ForestFit(NamedTuple):
    """A forest, and its out-of-bag prediction for each training item, shape (n, outputs)."""

    model: Forest
    out_of_bag: Tensor


def fit_forest(table: Tensor, labels: Tensor, num_classes: int, rng: np.random.Generator) -> ForestFit:
    """Grows each tree without one fold of the items, so that every item is out of bag equally often.

    Args:
        table: Shape (n, columns), with at least two rows.
        labels: Class indices, or with no classes numbers of shape (n, outputs).
        num_classes: Zero for regression.
        rng: Draws the folds and the splits.
    """
    import sklearn  # It takes most of a second, and predicting does without it.
    from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

    inputs = table.contiguous().numpy()
    targets = labels.numpy()
    num_outputs = num_classes or labels.shape[1]
    grow = ExtraTreeClassifier if num_classes else ExtraTreeRegressor
    max_features = min(MAX_FEATURES, int(np.ceil(FEATURE_SHARE * table.shape[1])))
    min_leaf = 1 + len(inputs) * NUM_TREES * num_outputs // MAX_LEAF_VALUES
    random_state = np.random.RandomState(rng.integers(2**32))
    out_of_bag = np.zeros((len(inputs), num_outputs), np.float32)
    trees = []
    for _ in range(NUM_TREES // NUM_FOLDS):
        folds = rng.permutation(len(inputs)) % NUM_FOLDS
        for fold in range(NUM_FOLDS):
            held_out = folds == fold
            estimator = grow(max_features=max_features, min_samples_leaf=min_leaf, random_state=random_state)
            with sklearn.config_context(skip_parameter_validation=True), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The number of unique classes")
                estimator.fit(inputs[~held_out], targets[~held_out], check_input=False)
            values = np.zeros((estimator.tree_.node_count, num_outputs), np.float32)
            outputs = estimator.classes_ if num_classes else slice(None)
            values[:, outputs] = estimator.tree_.value.reshape(len(values), -1)
            out_of_bag[held_out] += values[estimator.tree_.apply(inputs[held_out])]
            trees.append((estimator.tree_, values))
    return ForestFit(join_trees(trees), torch.from_numpy(out_of_bag) * NUM_FOLDS / NUM_TREES)


def join_trees(trees: list[tuple[Any, np.ndarray]]) -> Forest:
    """From scikit-learn's trees, each with the values of its nodes."""
    roots = np.cumsum([0] + [tree.node_count for tree, _ in trees[:-1]])
    children = []
    for root, (tree, _) in zip(roots, trees, strict=True):
        pairs = np.stack([tree.children_left, tree.children_right], axis=1)
        children.append(root + np.where(pairs < 0, np.arange(tree.node_count)[:, None], pairs))
    return Forest(
        roots=torch.from_numpy(roots),
        columns=torch.from_numpy(np.concatenate([tree.feature for tree, _ in trees])).clamp(min=0),
        thresholds=torch.from_numpy(np.concatenate([tree.threshold for tree, _ in trees])).float(),
        children=torch.from_numpy(np.concatenate(children)),
        values=torch.from_numpy(np.concatenate([values for _, values in trees])),
    )
