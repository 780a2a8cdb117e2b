"""The 1,797 handwritten 8x8 digits that scikit-learn ships (Alpaydin and Kaynak)."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from adc_gym.data.split import Split
from adc_gym.tasks.task import Task
from adc_gym.tasks.vision import MNIST_SCHEDULE, class_task

_BRIGHTEST = 16
_TEST_SHARE = 0.4


def make(data_dir: str | Path | None) -> Task:
    digits = load_digits()
    images = (digits.images[:, None] * (255 / _BRIGHTEST)).round().astype(np.uint8)
    items = Split(images, digits.target, np.arange(len(images)), digits.target)
    pool, test = items.hold_out(_TEST_SHARE)
    schedule = {**MNIST_SCHEDULE, "budget": 300, "purchase_size": 4, "buy_every": 15}
    return class_task("digits", pool, test, [str(digit) for digit in digits.target_names], schedule)
