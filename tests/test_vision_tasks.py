import pickle
import struct

import numpy as np
import pytest
from helpers import finish, make
from scipy.io import savemat
from torchvision import datasets

from adc_gym import InputError
from adc_gym.tasks.loading import load_task

LABELS = np.arange(60) % 10


def write_idx(root, folder, images):
    (root / folder / "raw").mkdir(parents=True)
    for split in ("train", "t10k"):
        header = struct.pack(">4i", 2051, len(images), 28, 28)
        (root / folder / f"raw/{split}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        labels = struct.pack(">2i", 2049, len(images)) + LABELS.astype(np.uint8).tobytes()
        (root / folder / f"raw/{split}-labels-idx1-ubyte").write_bytes(labels)


def write_cifar(root, images):
    (folder := root / "cifar-10-batches-py").mkdir()
    parts = {f"data_batch_{n + 1}": slice(12 * n, 12 * n + 12) for n in range(5)} | {"test_batch": slice(None)}
    for name, part in parts.items():
        batch = {"data": images[part].reshape(-1, 3072), "labels": LABELS[part].tolist()}
        (folder / name).write_bytes(pickle.dumps(batch))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))


def write_svhn(root, images):
    for split in ("train", "test"):
        labels = np.where(LABELS == 0, 10, LABELS)[:, None].astype(np.uint8)  # SVHN writes 0 as 10.
        savemat(root / f"{split}_32x32.mat", {"X": images.transpose(2, 3, 1, 0), "y": labels})


@pytest.mark.parametrize(
    ("name", "shape", "write"),
    [
        ("mnist", (1, 28, 28), lambda root, images: write_idx(root, "MNIST", images)),
        ("fashion-mnist", (1, 28, 28), lambda root, images: write_idx(root, "FashionMNIST", images)),
        ("cifar10", (3, 32, 32), write_cifar),
        ("svhn", (3, 32, 32), write_svhn),
    ],
)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.VisibleDeprecationWarning")
def test_each_loader_reads_its_real_format_and_trains(name, shape, write, tmp_path, monkeypatch, rng):
    for module in (datasets.cifar, datasets.svhn):  # Small files cannot have the published checksums.
        monkeypatch.setattr(module, "check_integrity", lambda *args: True)
    monkeypatch.setattr(datasets.svhn, "download_url", lambda *args: None)
    monkeypatch.setenv("ADC_DATA_DIR", str(tmp_path))
    images = rng.integers(256, size=(60, *shape), dtype=np.uint8)
    write(tmp_path, images)
    task = load_task(name)
    assert (task.pool.take_inputs(np.arange(60)).numpy() == images).all()
    assert task.pool.sources.tolist() == task.test.take_labels(np.arange(60)).tolist() == LABELS.tolist()
    assert finish(task, "ucb", budget=40, updates=4).episodes.ledger.counts.sum() == 40


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mnist", r"train-images-idx3-ubyte.*MNIST.raw"),
        ("fashion-mnist", r"t10k-labels-idx1-ubyte.*FashionMNIST.raw"),
        ("cifar10", r"cifar-10-python\.tar\.gz"),
        ("svhn", r"train_32x32\.mat"),
    ],
)
def test_a_failed_download_says_which_files_go_where(name, message, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        make(name, data_dir=tmp_path)
    assert str(tmp_path) in str(error.value)


def test_the_paper_protocol_has_the_published_schedule(tmp_path, rng):
    write_idx(tmp_path, "MNIST", rng.integers(256, size=(60, 28, 28), dtype=np.uint8))
    env = make("mnist", data_dir=tmp_path, protocol="paper")
    settings = env.settings
    assert (settings.budget, settings.steps, settings.purchase_size, settings.buy_every) == (2000, 1000, 8, 4)
    assert (settings.update.name, settings.updates, settings.subset_size) == ("paper-adam", 1000, None)
