"""torchvision's classification sets as arrays."""

from pathlib import Path

import numpy as np
from torchvision import datasets

from adc_gym.data.locations import data_root
from adc_gym.data.split import Split
from adc_gym.errors import InputError

_IDX_FILES = (
    "train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and t10k-labels-idx1-ubyte (unzipped)"
)
# torchvision's class name: the files that it reads, and their folder below the data directory.
_FILES = {
    "MNIST": (_IDX_FILES, "MNIST/raw"),
    "FashionMNIST": (_IDX_FILES, "FashionMNIST/raw"),
    "CIFAR10": ("cifar-10-python.tar.gz (https://www.cs.toronto.edu/~kriz/cifar.html)", ""),
    "SVHN": ("train_32x32.mat and test_32x32.mat (http://ufldl.stanford.edu/housenumbers)", ""),
}


def read_split(dataset: str, data_dir: str | Path | None, *, train: bool) -> tuple[Split, list[str]]:
    """One split as uint8 images of shape (n, C, H, W) with classes as sources, and the class names."""
    root = data_root(data_dir)
    which = {"split": "train" if train else "test"} if dataset == "SVHN" else {"train": train}
    try:
        data = getattr(datasets, dataset)(root, download=True, **which)
    except (OSError, RuntimeError) as error:
        files, folder = _FILES[dataset]
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"could not read or download {dataset} ({cause}); put {files} in {root / folder}") from error
    images = np.asarray(data.data)
    if dataset == "SVHN":
        labels = data.labels
        classes = [str(digit) for digit in range(10)]
    else:
        is_colour = images.ndim == 4
        images = images.transpose(0, 3, 1, 2) if is_colour else images[:, None]
        labels = np.asarray(data.targets)
        classes = [name.split(" - ")[0] for name in data.classes]
    return Split(images, labels, np.arange(len(labels)), labels), classes
