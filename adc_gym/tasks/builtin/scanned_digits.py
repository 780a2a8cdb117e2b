"""scikit-learn's 8x8 digits (Alpaydin and Kaynak) as four made-up scanners would give them. It needs no download."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from adc_gym.tasks.from_arrays import task_from_arrays
from adc_gym.tasks.task import Task

_BRIGHTEST = 16
_GRAIN = 1.5
_MOST_DEGREES = 50
_TEST_SHARE = 0.4


def make(data_dir: str | Path | None) -> Task:
    """The digits are split before they are scanned, so none is on both sides."""
    digits = load_digits()
    rng = np.random.default_rng(0)
    halves = train_test_split(np.arange(len(digits.target)), test_size=_TEST_SHARE, random_state=0)
    pool, test = (_scanned(digits.images[rows], digits.target[rows], rng) for rows in halves)
    return task_from_arrays(*pool, test=test, name="scanned-digits")


def _scanned(
    images: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row of pixels, a label and a source for each image under each scanner."""
    angles = rng.uniform(-_MOST_DEGREES, _MOST_DEGREES, len(images))
    tilted = [ndimage.rotate(image, angle, reshape=False, order=1) for image, angle in zip(images, angles, strict=True)]
    scans = {
        "clean": images,
        "faint": images / 2,
        "grainy": (images + rng.normal(0, _GRAIN, images.shape)).clip(0, _BRIGHTEST),
        "tilted": np.stack(tilted),
    }
    pixels = np.concatenate(list(scans.values())).reshape(len(scans) * len(images), -1)
    return pixels, np.tile(labels, len(scans)), np.repeat(list(scans), len(images))
