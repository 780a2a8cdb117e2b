"""Rows of unequal length, end to end."""

import numpy as np


def ragged_range(lengths: np.ndarray) -> np.ndarray:
    """`range(n)` for each length, joined: [2, 3] gives [0, 1, 0, 1, 2]."""
    starts = lengths.cumsum() - lengths
    return np.arange(lengths.sum()) - starts.repeat(lengths)
