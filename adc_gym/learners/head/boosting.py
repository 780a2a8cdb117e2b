"""Gradient-boosted trees for one number, grown by scikit-learn and kept as a forest."""

import numpy as np
import torch
from torch import Tensor

from adc_gym.learners.head.trees import MAX_FEATURES, ForestFit, join_trees

NUM_FOLDS = 4
NUM_ROUNDS = 100
LEARNING_RATE = 0.08
NUM_LEAVES = 24
MIN_LEAF = 4
MAX_ITEMS_PER_TREE = 1000


def fit_boosting(table: Tensor, targets: Tensor, rng: np.random.Generator) -> ForestFit:
    """The mean of several models, each grown without one fold. `targets` are centred, shape (n, 1)."""
    from sklearn.ensemble import GradientBoostingRegressor

    inputs = table.contiguous().numpy()
    folds = rng.permutation(len(inputs)) % NUM_FOLDS
    held_out = np.zeros(targets.shape, np.float32)
    trees = []
    for fold in range(NUM_FOLDS):
        is_trained_on = folds != fold
        model = GradientBoostingRegressor(
            init="zero",
            n_estimators=NUM_ROUNDS,
            learning_rate=LEARNING_RATE,
            max_depth=None,
            max_leaf_nodes=NUM_LEAVES,
            min_samples_leaf=MIN_LEAF,
            max_features=min(MAX_FEATURES, (table.shape[1] + 1) // 2),
            subsample=min(1.0, MAX_ITEMS_PER_TREE / is_trained_on.sum()),
            random_state=rng.integers(2**32),
        )
        model.fit(inputs[is_trained_on], targets[is_trained_on, 0].numpy())
        held_out[~is_trained_on, 0] = model.predict(inputs[~is_trained_on])
        for (estimator,) in model.estimators_:
            values = estimator.tree_.value[:, 0] * LEARNING_RATE * NUM_ROUNDS  # A forest takes the mean, not the sum.
            trees.append((estimator.tree_, values.astype(np.float32)))
    return ForestFit(join_trees(trees), torch.from_numpy(held_out))
