"""A step of the default method on 10,000 x 384 features, beside fitting logistic regression again and scoring the pool.

Both use one thread and buy 1,000 labels, four at a time. Our time includes the reset and the last, thorough fit.
"""

import argparse
import time

import gymnasium as gym
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import adc_gym
from adc_gym.agents import make_agent
from adc_gym.experiments.loop import play

NUM_FEATURES = 384
NUM_FACTORS = 40
NUM_CLASSES = 10
NUM_SOURCES = 5
PURCHASE_SIZE = 4
TIMED_FITS = 20


def make_items(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Like an encoder's features: unit vectors near a subspace, in which classes and sources have their centres."""
    labels = rng.integers(NUM_CLASSES, size=count)
    sources = rng.integers(NUM_SOURCES, size=count)
    factors = rng.normal(size=(NUM_CLASSES, NUM_FACTORS))[labels] + rng.normal(size=(NUM_SOURCES, NUM_FACTORS))[sources]
    factors += rng.normal(size=factors.shape) * (1.2 + sources[:, None] / NUM_SOURCES)
    features = factors @ rng.normal(size=(NUM_FACTORS, NUM_FEATURES)) + 3 * rng.normal(size=(count, NUM_FEATURES))
    return normalize(features).astype(np.float32), labels, sources


def our_step(items: tuple[np.ndarray, ...], budget: int, seed: int) -> float:
    task = adc_gym.task_from_arrays(*items, test_share=0.01)
    settings = {"budget": budget, "purchase_size": PURCHASE_SIZE, "estimator": "pool", "reward": False, "device": "cpu"}
    env = gym.make("AdaptiveCollect-v0", task=task, **settings).unwrapped
    start = time.process_time()
    for _ in play(env, make_agent("default"), seed):
        pass
    return (time.process_time() - start) / (budget / PURCHASE_SIZE)


def their_step(features: np.ndarray, labels: np.ndarray, budget: int) -> float:
    """The mean over evenly spread sizes of the collection."""
    start = time.process_time()
    for count in np.linspace(NUM_SOURCES * PURCHASE_SIZE, budget, TIMED_FITS).astype(int):
        model = LogisticRegression(C=30, max_iter=200).fit(features[:count], labels[:count])
        ranked = np.sort(model.predict_proba(features[count:]))
        np.argsort(ranked[:, -1] - ranked[:, -2])
    return (time.process_time() - start) / TIMED_FITS


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args(argv)
    ratios = []
    with threadpool_limits(1):
        for seed in range(arguments.repeats):
            items = make_items(arguments.items, np.random.default_rng(seed))
            theirs = their_step(items[0], items[1], arguments.budget)
            ours = our_step(items, arguments.budget, seed)
            ratios.append(theirs / ours)
            print(f"seed {seed}: scikit-learn {1000 * theirs:.1f} ms, ours {1000 * ours:.1f} ms")
    print(f"{np.median(ratios):.2f} times as fast (median; {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
