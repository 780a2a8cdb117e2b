"""`adc_gym.pick` beside scikit-activeml, on the same probabilities and features. Needs the `benchmarks` extra.

Each picks 32 items, with 10 classes, 128 features and 100 items labelled. The peer's classifier only looks the
arrays up, so neither side's time includes a model.
"""

import argparse
import resource
import subprocess
import sys
import timeit
from functools import partial

import numpy as np

import adc_gym


def peers(probabilities, samples, features, labels):
    from skactiveml.base import SkactivemlClassifier
    from skactiveml.pool import Badge, CoreSet, GreedyBALD, UncertaintySampling

    class Lookup(SkactivemlClassifier):
        def fit(self, X, y, sample_weight=None):
            return self

        def predict_proba(self, X, embeddings=False):
            rows = X[:, 0].astype(int)
            return (self.table[rows], features[rows]) if embeddings else self.table[rows]

    def lookup(table):
        classifier = Lookup(classes=np.arange(table.shape[1]))
        classifier.table, classifier.classes_ = table, classifier.classes
        return classifier

    rows, model = np.arange(len(labels))[:, None], {"clf": lookup(probabilities), "fit_clf": False}
    ensemble = {"ensemble": [lookup(each) for each in samples], "fit_ensemble": False}
    return {
        "least-confidence": partial(UncertaintySampling("least_confident").query, rows, labels, **model),
        "margin": partial(UncertaintySampling("margin_sampling").query, rows, labels, **model),
        "entropy": partial(UncertaintySampling("entropy").query, rows, labels, **model),
        "bald": partial(GreedyBALD().query, rows, labels, **ensemble),
        "coreset": partial(CoreSet().query, features, labels),
        "badge": partial(Badge(clf_embedding_flag_name="embeddings").query, rows, labels, **model),
    }


def fastest(call):
    """The best of up to five calls, or one if it takes over a second."""
    first = timeit.timeit(call, number=1)
    return first if first > 1 else min(first, *timeit.repeat(call, number=1, repeat=4))


def large_badge() -> None:
    rng = np.random.default_rng(0)
    given = {"probabilities": rng.dirichlet(np.ones(100), 20_000), "features": rng.normal(size=(20_000, 768))}
    seconds = fastest(partial(adc_gym.pick, "badge", 1000, **given))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"badge, 1,000 of 20,000 x 100 x 768: {seconds:.2f} s, whole process {peak:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 200_000])
    sizes = parser.parse_args().sizes
    if not sizes:
        return large_badge()
    subprocess.run([sys.executable, __file__, "--sizes"], check=True)  # Alone, for its peak memory.
    for size in sizes:
        rng = np.random.default_rng(size)
        samples, features = rng.dirichlet(np.ones(10), (10, size)), rng.normal(size=(size, 128))
        probabilities, labels = samples.mean(0), np.where(np.arange(size) < 100, np.arange(size) % 10, np.nan)
        needs = {"bald": {"samples": samples}, "coreset": {"features": features}}
        needs["badge"] = {"probabilities": probabilities, "features": features}
        for name, peer in peers(probabilities, samples, features, labels).items():
            given = needs.get(name, {"probabilities": probabilities})
            ours = fastest(partial(adc_gym.pick, name, 32, labelled=~np.isnan(labels), **given))
            theirs = fastest(partial(peer, batch_size=32))
            print(
                f"{size:,} items, {name}: {1e3 * ours:.1f} ms against {1e3 * theirs:.0f} ms, {theirs / ours:.1f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
