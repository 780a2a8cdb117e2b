"""Image files that are copies of each other."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def first_copies(files: Sequence[Path]) -> np.ndarray:
    """For each file, the index of the first with the same bytes. Only files that share their size are read."""
    sizes = [os.path.getsize(file) if os.path.isfile(file) else None for file in files]
    counts = Counter(sizes)
    firsts = np.arange(len(files))
    seen: dict[bytes, int] = {}
    for index, (file, size) in enumerate(zip(files, sizes, strict=True)):
        if size is not None and counts[size] > 1:
            firsts[index] = seen.setdefault(hashlib.sha256(file.read_bytes()).digest(), index)
    return firsts
