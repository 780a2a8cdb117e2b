"""The suite's data sets as linear tasks, and playing many episodes at once."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium.vector import VectorEnv

from adc_gym import linear_task, task_from_arrays
from adc_gym.agents import Observation
from adc_gym.tasks.linear import LinearTask
from scripts.shared.suite import SUITE


def suite_task(name: str, root: Path, **options: int | None) -> LinearTask:
    """With the suite's budget. Photographs and texts are given as the scikit-learn rival's embeddings."""
    entry = SUITE[name]
    frame = pd.read_parquet(entry.path(root))
    if "image" in frame or "text" in frame:
        embeddings = entry.rival.embeddings(frame, entry.path(root))
        columns = [embeddings, frame["label"].to_numpy(), frame["source"].to_numpy()]
        is_test = (frame["split"] == "test").to_numpy()
        test = tuple(column[is_test] for column in columns)
        task = task_from_arrays(*(column[~is_test] for column in columns), test=test, metric=entry.metric)
    else:
        task = entry.task(root)
    return linear_task(replace(task, name=name, budget=entry.budget), **options)


def play_batch(envs: VectorEnv, scores: Callable[[Observation], np.ndarray], seed: int) -> np.ndarray:
    """Play every episode to its end, taking the available source with the highest score. Returns the returns."""
    observations, _ = envs.reset(seed=seed)
    returns = np.zeros(envs.num_envs)
    while True:
        actions = among_available(scores(observations), observations).argmax(1)
        observations, rewards, ended, _, _ = envs.step(actions)
        returns += rewards
        if ended.all():
            return returns


def among_available(scores: np.ndarray, observations: Observation) -> np.ndarray:
    """On a step that buys, sources that cannot sell drop out."""
    return np.where(observations["available"] < observations["buying"], -np.inf, scores)
