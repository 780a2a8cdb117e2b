"""`adc_gym.pick` beside scikit-activeml, on the same probabilities and features. Needs the `benchmarks` extra.

Each picks 32 items, with 10 classes, 128 features and 100 items labelled. The peer's classifier only looks the
arrays up, so neither side's time includes a model.
"""

import argparse
import resource
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import adc_gym
from scripts.shared.commands import KILOBYTES_PER_GIGABYTE

NUM_PICKS = 32
NUM_CLASSES = 10
NUM_FEATURES = 128
NUM_LABELLED = 100
NUM_DROPOUT_SAMPLES = 10
LARGE_NUM_CLASSES = 100
LARGE_NUM_FEATURES = 768


def peers(
    probabilities: np.ndarray, samples: np.ndarray, features: np.ndarray, labels: np.ndarray
) -> dict[str, Callable]:
    """scikit-activeml's query for each of our pickers. It is imported late, to stay out of the memory figure."""
    from skactiveml.base import SkactivemlClassifier
    from skactiveml.pool import Badge, CoreSet, GreedyBALD, UncertaintySampling

    class Lookup(SkactivemlClassifier):
        def fit(self, X, y, sample_weight=None):
            return self

        def predict_proba(self, X, embeddings=False):
            rows = X[:, 0].astype(int)
            return (self.table[rows], features[rows]) if embeddings else self.table[rows]

    def lookup(table: np.ndarray) -> Lookup:
        classifier = Lookup(classes=np.arange(NUM_CLASSES))
        classifier.table = table
        classifier.classes_ = classifier.classes
        return classifier

    rows = np.arange(len(labels))[:, None]
    model = {"clf": lookup(probabilities), "fit_clf": False}
    ensemble = {"ensemble": [lookup(sample) for sample in samples], "fit_ensemble": False}
    return {
        "least-confidence": partial(UncertaintySampling("least_confident").query, rows, labels, **model),
        "margin": partial(UncertaintySampling("margin_sampling").query, rows, labels, **model),
        "entropy": partial(UncertaintySampling("entropy").query, rows, labels, **model),
        "bald": partial(GreedyBALD().query, rows, labels, **ensemble),
        "coreset": partial(CoreSet().query, features, labels),
        "badge": partial(Badge(clf_embedding_flag_name="embeddings").query, rows, labels, **model),
    }


def fastest(call: Callable[[], object]) -> float:
    """The best of five calls, or one if it takes over a second."""
    first = timeit.timeit(call, number=1)
    if first > 1:
        return first
    return min(first, *timeit.repeat(call, number=1, repeat=4))


def report_large_badge(num_items: int) -> None:
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(LARGE_NUM_CLASSES), num_items)
    features = rng.normal(size=(num_items, LARGE_NUM_FEATURES))
    count = num_items // 20
    seconds = fastest(partial(adc_gym.pick, "badge", count, probabilities=probabilities, features=features))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / KILOBYTES_PER_GIGABYTE
    size = f"{num_items:,} x {LARGE_NUM_CLASSES} x {LARGE_NUM_FEATURES}"
    print(f"badge, {count:,} of {size}: {seconds:.2f} s, whole process {peak:.2f} GB", flush=True)


def report_beside_peers(num_items: int) -> None:
    rng = np.random.default_rng(num_items)
    samples = rng.dirichlet(np.ones(NUM_CLASSES), (NUM_DROPOUT_SAMPLES, num_items))
    features = rng.normal(size=(num_items, NUM_FEATURES))
    probabilities = samples.mean(axis=0)
    labelled = np.arange(num_items) < NUM_LABELLED
    labels = np.where(labelled, np.arange(num_items) % NUM_CLASSES, np.nan)
    needs = {
        "bald": {"samples": samples},
        "coreset": {"features": features},
        "badge": {"probabilities": probabilities, "features": features},
    }
    for name, peer in peers(probabilities, samples, features, labels).items():
        arrays = needs.get(name, {"probabilities": probabilities})
        ours = fastest(partial(adc_gym.pick, name, NUM_PICKS, labelled=labelled, **arrays))
        theirs = fastest(partial(peer, batch_size=NUM_PICKS))
        times = f"{1000 * ours:.1f} ms against {1000 * theirs:.0f} ms"
        print(f"{num_items:,} items, {name}: {times}, {theirs / ours:.1f} times", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 200_000])
    parser.add_argument("--large", type=int, default=20_000, help="items in the run of badge with 100 classes")
    arguments = parser.parse_args(argv)
    report_large_badge(arguments.large)  # First, so that the peak memory is its own.
    for num_items in arguments.sizes:
        report_beside_peers(num_items)


if __name__ == "__main__":
    main()
