"""Follows docs/tutorial.md from top to bottom, on coloured squares in place of PACS and with small batches."""

import itertools
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")
STYLES = ["art_painting", "cartoon", "photo", "sketch"]
CLASSES = ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]
PICTURES_OF_EACH = 4


def write_stand_in(rng):
    colours = dict(zip(CLASSES, itertools.product((0, 200), repeat=3), strict=False))
    for style, label, number in itertools.product(STYLES, CLASSES, range(PICTURES_OF_EACH)):
        path = Path("PACS", style, label, f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(50, size=(8, 8, 3)) + colours[label]
        Image.fromarray(pixels.astype(np.uint8)).resize((72, 72)).save(path)


def test_the_tutorial_leads_from_unlabelled_pictures_to_an_onnx_file(adc, rng, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)  # scripts/ is not installed.
    write_stand_in(rng)
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).replace("--count 100", "--count 20")
    for line in commands.splitlines():
        match shlex.split(line):
            case ["adc", *words]:
                status, out, error = adc(*words)
                assert status == 0, error
                assert ("Pretrained encoder: " in out) == ("init" in words)
            case ["python", "-m", script, *words]:
                import_module(script).main(words)
            case words:
                assert words[0] in ("for", "done"), line  # The loop's body runs once.
    assert len(pd.read_csv("labels.csv")) == 60

    predicted = pd.read_csv("predictions.csv", index_col="image")["prediction"]
    truth = pd.read_csv("answers.csv", index_col="item_id")["label"]
    assert (predicted == truth[predicted.index]).mean() > 0.8

    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    names = {}
    exec(code, names)
    assert names["classes"][names["probabilities"].argmax()] == predicted[f"sketch/{names['path'].name}"]
