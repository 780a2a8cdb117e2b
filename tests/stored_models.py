"""Makes the fixture of a model format: one small model of each kind, with items and what it answered for them.

`python tests/stored_models.py` writes that of the present format. A released format's fixture never changes.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from helpers import write_images
from tiny_models import save_image_text_model, save_sentence_model

import adc_gym
from adc_gym.data import default_backbones
from adc_gym.learners.saved import CARD, FORMAT, WEIGHTS

FIXTURES = Path(__file__).parent / "fixtures"
NUM_ROWS = 60
BUDGET = 24


def tasks():
    """Each model's task, and the file or folder of its items. Paths are relative, so that the fixture can move."""
    rng = np.random.default_rng(0)
    lengths = rng.uniform(3, 15, NUM_ROWS).round(1)
    is_long = lengths > 9
    rows = pd.DataFrame(
        {
            "length": lengths,
            "lane": rng.choice(["left", "right"], NUM_ROWS),
            "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(300, size=NUM_ROWS), "D"),
            "source": rng.choice(["north", "south"], NUM_ROWS),
        }
    )
    rows.head(6).to_csv("rows.csv", index=False)
    classes = rows.assign(label=np.where(is_long, "bus", "car"))
    tags = [["long" if long else "short", lane] for long, lane in zip(is_long, rows["lane"], strict=True)]
    yield "classes", adc_gym.task_from_table(classes, metric="balanced-accuracy"), "rows.csv"
    yield "numbers", adc_gym.task_from_table(rows.assign(label=lengths**1.5)), "rows.csv"
    yield "multi-label", adc_gym.task_from_table(rows.assign(label=tags)), "rows.csv"
    yield "mlp", adc_gym.task_from_table(classes, model="mlp"), "rows.csv"

    words = ["".join(rng.choice(list("abcdef"), 4)) for _ in range(NUM_ROWS)]
    texts = [f"a very {'good' if long else 'bad'} film {word}" for long, word in zip(is_long, words, strict=True)]
    reviews = pd.DataFrame({"text": texts, "label": is_long, "source": rows["source"]})
    reviews.head(6).to_csv("texts.csv", index=False)
    sentences = save_sentence_model("sentence-encoder", seed=0)
    with mock.patch.object(default_backbones, "MULTILINGUAL_MINILM", sentences):  # That one comes with n-grams.
        yield "text", adc_gym.task_from_table(reviews, model=sentences), "texts.csv"

    for seed, camera in enumerate(["north", "south"]):
        write_images(Path("training", camera), seed=seed)
    write_images(Path("images"), count=2, seed=2)
    photographs = save_image_text_model("image-encoder", "Siglip")
    yield "photographs", adc_gym.task_from_table("training", model=photographs), "images"
    yield "cnn", adc_gym.task_from_table("training", model="plain-cnn"), "images"
    shutil.rmtree("training")


def answers(model, items):
    return model.predict(items) if model.kind == "regression" else model.predict_proba(items)


def main():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as results, contextlib.chdir(folder):
        for name, task, items in tasks():
            result = adc_gym.run(task, budget=BUDGET, updates=30, out=Path(results, name), precision="float32")
            (run_folder,) = Path(results, name, "runs").iterdir()
            Path(name).mkdir()
            for file in (CARD, WEIGHTS):
                shutil.copy(run_folder / file, name)
            np.savez(Path(name, "expected.npz"), items=items, answers=answers(result.model, items))
        shutil.make_archive(str(FIXTURES / f"models-format-{FORMAT}"), "xztar", folder)


if __name__ == "__main__":
    main()
