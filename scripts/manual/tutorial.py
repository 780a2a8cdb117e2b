"""Plays the other people in docs/tutorial.md, from a set of pictures whose labels are published.

The tutorial uses PACS, by Li, Yang, Song and Hospedales (2017). Any folder laid out as source/class/file will do.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

POOL = Path("photos")
NEW = Path("new-photos")
ANSWERS = Path("answers.csv")
NEW_SHARE = 0.2
SUFFIXES = {".jpg", ".jpeg", ".png"}


def lay_out(labelled: Path) -> None:
    """Copy the pictures under names that do not tell their class, and keep the labels apart."""
    files = sorted(file for file in labelled.glob("*/*/*") if file.suffix.lower() in SUFFIXES)
    if not files:
        raise SystemExit(f"{labelled} has no pictures laid out as source/class/file")
    for path in (POOL, NEW, ANSWERS):
        if path.exists():
            raise SystemExit(f"{path} is there already; move it away first")
    num_new = round(NEW_SHARE * len(files))
    answers = {}
    for number, index in enumerate(np.random.default_rng(0).permutation(len(files))):
        file = files[index]
        source, label, _ = file.relative_to(labelled).parts
        name = f"{source}/{number:04}{file.suffix}"
        copy = (NEW if number < num_new else POOL) / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        answers[name] = label
    pd.Series(answers, name="label").to_csv(ANSWERS, index_label="item_id")
    print(f"{len(files) - num_new:,} pictures are in {POOL}, {num_new:,} in {NEW}, and their labels in {ANSWERS}")


def label(file: Path) -> None:
    """Fill in a batch, as a labeller would."""
    batch = pd.read_csv(file, dtype=str)
    batch["label"] = published_labels(batch["item_id"])
    batch.to_csv(file, index=False)
    print(f"Filled in {len(batch):,} labels")


def check(file: Path) -> None:
    """Print each source's true accuracy, from the output of `adc predict`."""
    predictions = pd.read_csv(file, dtype=str)
    paths = predictions["image"].map(Path)
    sources = [path.parent.name for path in paths]
    names = pd.Series([f"{path.parent.name}/{path.name}" for path in paths])
    is_right = predictions["prediction"] == published_labels(names)
    print(is_right.groupby(sources).agg(pictures="size", accuracy="mean").round(3).to_string())


def published_labels(names: pd.Series) -> pd.Series:
    return names.map(pd.read_csv(ANSWERS, dtype=str).set_index("item_id")["label"])


STEPS = {"lay-out": lay_out, "label": label, "check": check}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("path", type=Path, help="the labelled pictures, a batch, or predictions, as the step needs")
    arguments = parser.parse_args(argv)
    STEPS[arguments.step](arguments.path)


if __name__ == "__main__":
    main()
