"""What frozen pretrained models share: their interface, their device and precision, and how they are loaded."""

import hashlib
import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adc_gym.errors import InputError
from adc_gym.hardware import has_bfloat16

SIGLIP = "google/siglip-base-patch16-224"
ENGLISH_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Models whose scores were measured in bfloat16. Any other runs in float32.
_HOLDS_IN_BFLOAT16 = (SIGLIP, ENGLISH_MINILM, MULTILINGUAL_MINILM, "timm/vit_small_patch14_dinov2.lvd142m")
_MODEL_FILE_SUFFIXES = (".json", ".model", ".safetensors", ".txt")
_LIBRARY_LOGGERS = ("huggingface_hub", "sentence_transformers", "timm", "transformers")
_SMALLEST_SCALE = 1e-12


class Network(ABC):
    """A loaded model that turns items into features.

    Attributes:
        width: The number of features per item.
    """

    width: int

    @abstractmethod
    def group(self, items: Any, rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """Split `rows` into groups of one input shape, each with its batch size.

        Both may depend on the item and the device only, since a batch's shape changes the rounding.
        """

    @abstractmethod
    def embed(self, items: Any, rows: np.ndarray, batch_size: int) -> np.ndarray:
        """Features of shape (len(rows), width) for rows of one group, from a batch padded to `batch_size`."""


class Backbone(ABC):
    """A pretrained model by name. It is small, can be pickled, and imports no model library until `load`.

    Attributes:
        name: The name as the user gave it.
        device: Where it runs.
        stored_as: The type of its features.
    """

    name: str
    device: str
    stored_as: np.dtype = np.dtype("<f4")

    @property
    @abstractmethod
    def identity(self) -> str:
        """Changes whenever the weights or the preprocessing do."""

    @property
    @abstractmethod
    def dtype(self) -> torch.dtype:
        """The precision in which it runs."""

    @abstractmethod
    def content(self, items: Any, row: int) -> bytes:
        """All of an item that its features depend on."""

    @abstractmethod
    def load(self) -> Network:
        """The model, loaded once per process."""


def choose_dtype(model: str, device: str) -> torch.dtype:
    """bfloat16 where the hardware has it and the model is known to keep its scores."""
    return torch.bfloat16 if model in _HOLDS_IN_BFLOAT16 and has_bfloat16(torch.device(device)) else torch.float32


def unit_scale(features: torch.Tensor) -> np.ndarray:
    """Each row scaled to a mean square of 1, in float32."""
    rows = features.float().cpu().numpy()
    scales = np.sqrt(np.square(rows).mean(axis=1, keepdims=True))
    return rows / np.maximum(scales, _SMALLEST_SCALE)


def find_revision(kind: str, model: str, instead: str | None = None) -> str | None:
    """What tells one version of a model from the next: a hub's commit, or a digest of a folder's listing.

    The hub is asked only for a model that was never downloaded, so later uploads change nothing here.
    `kind` and `instead` are as in `loading`.
    """
    if Path(model).is_dir():
        return _folder_digest(Path(model).resolve())
    if "/" not in model:
        return None  # The libraries complete such a name by rules of their own.

    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    with loading(kind, model, instead):
        config = try_to_load_from_cache(model, "config.json")
        if config is None:
            with suppress(errors.RemoteEntryNotFoundError):
                config = hf_hub_download(model, "config.json")
    return Path(config).parent.name if isinstance(config, str) else None


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        if path.suffix in _MODEL_FILE_SUFFIXES:
            status = path.stat()
            digest.update(repr((str(path), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


@contextmanager
def loading(kind: str, name: str, instead: str | None = None) -> Iterator[None]:
    """Load a model quietly, keeping torch's random state, and turn a failure into one line.

    Args:
        instead: A built-in model to suggest, which needs no download.
    """
    try:
        # Layers draw random weights before the real ones load.
        with torch.random.fork_rng(devices=[]), _quiet_libraries():
            yield
    except InputError:
        raise
    except Exception as error:  # The hub's client, safetensors and the tokenizers share no narrower base class.
        first_line = str(error).strip().partition("\n")[0]
        cause = first_line.partition(". ")[0].rstrip(".") or type(error).__name__
        message = f"cannot load the {kind} model {name!r}: {cause}"
        if instead:
            message += f"; check the name and the network, or use --model {instead}, which needs no download"
        raise InputError(message) from error


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Hide the libraries' notes. Their progress bars stay on a terminal, where a download should be seen."""
    loggers = [logging.getLogger(name) for name in _LIBRARY_LOGGERS]
    levels = [logger.level for logger in loggers]
    bars = sys.modules.get("transformers.utils.logging")
    if bars is not None and (sys.stderr.isatty() or not bars.is_progress_bar_enabled()):
        bars = None
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    if bars is not None:
        bars.disable_progress_bar()
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if bars is not None:
            bars.enable_progress_bar()
