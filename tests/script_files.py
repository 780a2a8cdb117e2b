"""Tiny made-up data sets, under the names by which the scripts look for the real ones."""

import io
import struct

import numpy as np
import pandas as pd
from box_files import voc, write
from PIL import Image

NUM_CLASSES = 10


def write_idx(folder, rng):
    """MNIST's files. Each class has a bright row of its own."""
    folder.mkdir(parents=True)
    for split, count in {"train": 240, "t10k": 20}.items():
        labels = (np.arange(count) % NUM_CLASSES).astype(np.uint8)
        images = rng.integers(100, size=(count, 28, 28), dtype=np.uint8)
        images[np.arange(count), 2 * labels + 4] = 255
        (folder / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + images.tobytes())
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels.tobytes())


def png(rng):
    buffer = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def write_cifar(folder, rng):
    """With two classes, which keeps the warm-up short."""
    folder.mkdir()
    for split, count in {"train": 100, "test": 10}.items():
        table = pd.DataFrame({"image": [png(rng) for _ in range(count)], "label": np.arange(count) % 2})
        table.to_parquet(folder / f"{split}.parquet")


def write_tables(root, rng):
    count = 240
    size = rng.normal(size=count).round(3)
    sex = rng.choice(["F", "M"], count)

    digits = pd.DataFrame({"x": size, "y": rng.normal(size=count), "label": (size > 0).astype(int)})
    digits["source"] = rng.choice(["mnist", "usps", "optdigits"], count)
    digits["split"] = np.where(np.arange(count) < 180, "train", "test")
    digits.to_parquet(root / "digit_domains.parquet")

    covertype = digits.assign(source=digits["source"].replace("usps", "rawah"))
    covertype.to_parquet(root / "covertype.parquet")

    adult = pd.DataFrame({"age": size, "race": rng.choice(["A", "B"], count), "sex": sex})
    adult["income"] = np.where(size > 0, ">50K", "<=50K")
    adult[:180].to_csv(root / "adult_train.csv", index=False)
    adult[180:].to_csv(root / "adult_test.csv", index=False)

    pd.DataFrame({"length": size, "sex": sex, "rings": 10 + size}).to_csv(root / "abalone.csv", index=False)


def write_traffic(folder, rng):
    """Frames of two videos per camera, each with a bright square."""
    (folder / "images").mkdir(parents=True)
    write(folder / "classes.txt", "car")
    for video in ("1", "2", "10", "11", "test", "test2"):
        for frame in range(8):
            left, top = rng.integers(0, 40, size=2)
            pixels = rng.integers(40, size=(64, 64, 3), dtype=np.uint8)
            pixels[top : top + 24, left : left + 24] = 255
            Image.fromarray(pixels).save(folder / f"images/{video}_mp4-{frame}.png")
            write(folder / f"labels/{video}_mp4-{frame}.txt", f"0 {(left + 12) / 64} {(top + 12) / 64} 0.375 0.375")


def write_voc(folder):
    """Two images of each source in either split."""
    for split in ("train", "val"):
        stems = [f"{split}{index}" for index in range(8)]
        write(folder / f"ImageSets/Main/{split}.txt", "\n".join(stems))
        for stem, name in zip(stems, ["cat", "car", "cow", "person"] * 2, strict=True):
            write(folder / f"JPEGImages/{stem}.jpg", None)
            write(folder / f"Annotations/{stem}.xml", voc([(name, 1, 1, 9, 9)]))


def write_data_sets(root):
    rng = np.random.default_rng(0)
    write_idx(root / "MNIST/raw", rng)
    write_idx(root / "FashionMNIST/raw", rng)
    write_cifar(root / "cifar10", rng)
    write_tables(root, rng)
    write_traffic(root / "traffic", rng)
    write_voc(root / "VOCdevkit/VOC2012")
