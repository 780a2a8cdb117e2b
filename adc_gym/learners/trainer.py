"""Building a task's learner, and training one from scratch: all the items from the first update."""

from typing import Any

import numpy as np

from adc_gym.core.collection import Collection, Items
from adc_gym.core.randomness import PrivateRandomness
from adc_gym.learners.base import Learner, Recipe
from adc_gym.names import import_attribute

_NETWORK = "adc_gym.learners.neural.learner:NetworkLearner"
_TRIALS_PER_TRAINING = 10
_MOST_TRIAL_UPDATES = 150


def learner_class(model: Any) -> type[Learner]:
    """The one that the model names as its `learner`. Any other model is a factory of networks."""
    named = getattr(model, "learner", _NETWORK)
    return import_attribute(named) if isinstance(named, str) else named


def start_learner(recipe: Recipe, collection: Collection, num_updates: int, seed: int) -> Learner:
    """Call it inside `PrivateRandomness.active`, like every method of the learner."""
    learner = learner_class(recipe.model)(collection, recipe, num_updates, seed)
    learner.prepare()
    learner.step(np.zeros(1, np.int64), 0)
    return learner


def train_from_scratch(recipe: Recipe, collection: Collection, num_updates: int, seed: int) -> Learner:
    with PrivateRandomness(seed, recipe.device).active():
        learner = learner_class(recipe.model)(collection, recipe, num_updates, seed)
        learner.prepare()
        learner.step(np.zeros(1, np.int64), num_updates)
    return learner


def trial(recipe: Recipe, train: Items, check: Items, num_updates: int, seed: int) -> np.ndarray:
    """Train a new model on `train`, and return the difficulty of each item of `check`."""
    num_train = len(train[1])
    num_items = num_train + len(check[1])
    collection = Collection(np.array([num_items]), recipe.device)
    collection.add(0, np.arange(num_train), *train)
    learner = train_from_scratch(recipe, collection, num_updates, seed)
    checked = np.arange(num_train, num_items)
    collection.add(0, checked, *check)
    _, difficulties = learner.objective.assess(*learner.collected_outputs(checked))
    return np.fmin(difficulties.cpu().numpy(), 1)


def brief_updates(num_updates: int) -> int:
    """For an agent's trials, when the model itself gets `num_updates`."""
    return min(num_updates // _TRIALS_PER_TRAINING + 1, _MOST_TRIAL_UPDATES)
