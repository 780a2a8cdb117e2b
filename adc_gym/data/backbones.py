"""Frozen pretrained models, whose features are computed once per item and only when needed."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adc_gym.errors import InputError, import_extra

Embed = Callable[[Any], np.ndarray]


@cache
def load_backbone(kind: str, name: str, device: str | None) -> tuple[Embed, int]:
    """A function from one `image` or `text` to its features, and their number."""
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    library = import_extra("timm", "images") if kind == "image" else import_extra("sentence_transformers", "text")
    try:
        with torch.random.fork_rng(devices=[]):  # Layers draw random weights before the real ones load.
            return (_image_backbone if kind == "image" else _text_backbone)(library, name, str(device))
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot load the {kind} model {name!r}: {str(error).splitlines()[0]}") from error


def _image_backbone(timm: Any, name: str, device: str) -> tuple[Embed, int]:
    model = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval().to(device)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda image: model(transform(image)[None].to(device))[0].cpu().numpy(), model.head_hidden_size


def _text_backbone(library: Any, name: str, device: str) -> tuple[Embed, int]:
    model = library.SentenceTransformer(name, device=device, model_kwargs={"use_safetensors": True})
    return lambda text: model.encode(text, show_progress_bar=False), len(model.encode(""))


class FeatureRows:
    """A backbone's features by id, scaled to a mean square of 1.

    They are kept in a sparse temporary file, which joblib shares with worker processes. Items go
    through the model one by one, so that their features do not depend on which run asked first.
    """

    def __init__(self, kind: str, name: str, device: str | None, read: Callable[[int], Any], count: int) -> None:
        self._backbone, self._read = (kind, name, device), read
        folder = tempfile.mkdtemp(prefix="adc-gym-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        width = load_backbone(*self._backbone)[1]
        # The last column says whether a row is filled.
        self._store = np.memmap(Path(folder, "features"), np.float32, "w+", shape=(max(count, 1), width + 1))

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        for row in ids[self._store[ids, -1] == 0]:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                features = load_backbone(*self._backbone)[0](self._read(row))
            self._store[row, :-1] = features / max(np.sqrt(np.square(features).mean()), 1e-12)
            self._store[row, -1] = 1
        return np.array(self._store[ids, :-1])
