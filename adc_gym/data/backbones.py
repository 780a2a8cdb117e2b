"""Frozen pretrained models, whose features are computed once per item and only when needed."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adc_gym.errors import InputError, import_extra

Embed = Callable[[Any], np.ndarray]


def backbone_device(device: str | None) -> str:
    return ("cuda" if torch.cuda.is_available() else "cpu") if device in (None, "auto") else str(device)


@contextmanager
def loading(kind: str, name: str) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]):  # Layers draw random weights before the real ones load.
            yield
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot load the {kind} model {name!r}: {str(error).splitlines()[0]}") from error


@cache
def image_backbone(name: str, device: str | None) -> tuple[Embed, int]:
    """A function from one image to its features, scaled to a mean square of 1, and their number."""
    timm, device = import_extra("timm", "images"), backbone_device(device)
    with loading("image", name):
        model = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval().to(device)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda image: _scaled(model(transform(image)[None].to(device))[0].cpu().numpy()), model.head_hidden_size


@cache
def text_backbone(name: str, device: str | None) -> tuple[Embed, int]:
    """The same for one text."""
    library, device = import_extra("sentence_transformers", "text"), backbone_device(device)
    with loading("text", name):
        model = library.SentenceTransformer(name, device=device, model_kwargs={"use_safetensors": True})
    return lambda text: _scaled(model.encode(text, show_progress_bar=False)), len(model.encode(""))


def _scaled(features: np.ndarray) -> np.ndarray:
    return features / max(np.sqrt(np.square(features).mean()), 1e-12)


class FeatureRows:
    """A backbone's features by id.

    They are kept in a sparse temporary file, which joblib shares with worker processes. Items go
    through the model one by one, so that their features do not depend on which run asked first.
    """

    def __init__(self, load: Callable[[], tuple[Embed, int]], read: Callable[[int], Any], count: int) -> None:
        self._load, self._read = load, read
        folder = tempfile.mkdtemp(prefix="adc-gym-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        width = load()[1]
        # The last column says whether a row is filled.
        self._store = np.memmap(Path(folder, "features"), np.float32, "w+", shape=(max(count, 1), width + 1))

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        for row in np.unique(ids[self._store[ids, -1] == 0]):
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                self._store[row, :-1] = self._load()[0](self._read(row))
            self._store[row, -1] = 1
        return np.array(self._store[ids, :-1])
