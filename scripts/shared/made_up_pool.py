"""A made-up table for timing campaigns, and its labeller."""

import numpy as np
import pandas as pd

NUM_NUMBER_COLUMNS = 12
NUM_CATEGORY_COLUMNS = 4


def make_pool(num_rows: int, num_sources: int, rng: np.random.Generator) -> pd.DataFrame:
    pool = pd.DataFrame(rng.normal(size=(num_rows, NUM_NUMBER_COLUMNS)).round(4)).add_prefix("x")
    for column in range(NUM_CATEGORY_COLUMNS):
        pool[f"kind{column}"] = rng.choice(list("abcdefgh"), num_rows)
    pool["source"] = rng.integers(num_sources, size=num_rows)
    return pool


def labels_of(items: pd.DataFrame) -> np.ndarray:
    return np.where(items["x0"] > 0, "high", "low")


def fill_in(file: str) -> None:
    batch = pd.read_csv(file)
    batch.assign(label=labels_of(batch)).to_csv(file)
