"""Encoding photographs and texts beside the plain loops of the scikit-learn rival, with the same encoder and size.

Loading the model counts on both sides, and importing its library on neither. The last column is a second task on the
same items, which finds their features in the cache.
"""

import argparse
import io
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

import adc_gym
from adc_gym.data.locations import data_root
from scripts.shared import sklearn_rival


def timed(encode: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.process_time()
    features = encode()
    return time.process_time() - start, features


def our_features(frame: pd.DataFrame, model: str) -> np.ndarray:
    """In the order of the rows."""
    task = adc_gym.task_from_table(frame, model=model, device="cpu")
    return task.pool.inputs[np.arange(len(frame))]


def report(name: str, frame: pd.DataFrame, model: str, plain_loop: Callable[[], np.ndarray]) -> None:
    their_seconds, theirs = timed(plain_loop)
    our_seconds, ours = timed(partial(our_features, frame, model))
    seconds_again, _ = timed(partial(our_features, frame, model))
    cosines = (normalize(ours[:, : theirs.shape[1]]) * normalize(theirs)).sum(1)
    print(
        f"{len(frame)} {name}: plain loop {their_seconds:.1f} s, ours {our_seconds:.1f} s, "
        f"{their_seconds / our_seconds:.2f} times as fast; cosine {cosines.mean():.4f}; again {seconds_again:.2f} s"
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="default: $ADC_DATA_DIR")
    parser.add_argument("--images", type=int, default=500, help="from pacs.parquet")
    parser.add_argument("--texts", type=int, default=5000, help="from clinc150.parquet")
    arguments = parser.parse_args(argv)
    root = data_root(arguments.data_dir)
    for library in ("timm", "sentence_transformers", "adc_gym.tasks.from_table"):
        import_module(library)

    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["ADC_CACHE_DIR"] = empty_cache
        if arguments.images:
            frame = pd.read_parquet(root / "pacs.parquet").sample(arguments.images, random_state=0, ignore_index=True)
            loop = partial(sklearn_rival.encode_images, [io.BytesIO(cell) for cell in frame["image"]])
            report("photographs", frame, f"{sklearn_rival.IMAGE_ENCODER}@{sklearn_rival.IMAGE_SIDE}", loop)
        if arguments.texts:
            frame = pd.read_parquet(root / "clinc150.parquet").sample(
                arguments.texts, random_state=0, ignore_index=True
            )
            loop = partial(sklearn_rival.encode_texts, frame["text"].tolist(), sklearn_rival.ENGLISH_ENCODER)
            report("texts", frame, sklearn_rival.ENGLISH_ENCODER, loop)


if __name__ == "__main__":
    main()
