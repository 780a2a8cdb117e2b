"""Pretrained sentence encoders by name."""

from functools import cache
from typing import Any

import numpy as np
import torch

from adc_gym.data.backbones import Backbone, Network, choose_dtype, find_revision, loading, unit_scale
from adc_gym.hardware import device_name, is_cpu

_CPU_BATCH_TOKENS = 512  # A single text pays for a whole batch.
_GPU_BATCH_TOKENS = 8192
_TEXTS_PER_COUNT = 4096
_UNCOUNTED_LENGTH = 16  # Stands in for the length where a model does not pad.


class TextBackbone(Backbone):
    """Anything that sentence-transformers loads from safetensors: a name on the hub, or a folder."""

    def __init__(self, name: str, device: str | None) -> None:
        self.name = name
        self.device = device_name(device)
        self._revision = find_revision("text", name, instead="mlp")

    @property
    def identity(self) -> str:
        return f"texts {self.name} {self._revision}"

    @property
    def dtype(self) -> torch.dtype:
        return choose_dtype(self.name, self.device)

    def content(self, items: Any, row: int) -> bytes:
        return items[row].encode()

    def load(self) -> Network:
        return _load(self.name, self._revision, self.device, self.dtype)


class _SentenceNetwork(Network):
    """Texts are batched with others of the same number of tokens, so none is padded."""

    def __init__(self, name: str, revision: str | None, device: str, dtype: torch.dtype) -> None:
        from sentence_transformers import SentenceTransformer

        with loading("text", name, instead="mlp"):
            weights = {"use_safetensors": True, "dtype": dtype}
            self._model = SentenceTransformer(name, device=device, revision=revision, model_kwargs=weights)
            self.width = self._encode([""]).shape[1]
        self._batch_tokens = _CPU_BATCH_TOKENS if is_cpu(device) else _GPU_BATCH_TOKENS

    def group(self, items: Any, rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
        counts = []
        for start in range(0, len(rows), _TEXTS_PER_COUNT):
            counts += self._count_tokens([items[row] for row in rows[start : start + _TEXTS_PER_COUNT]])
        lengths = np.maximum(counts, 1)
        return [(rows[lengths == each], max(self._batch_tokens // each, 1)) for each in np.unique(lengths).tolist()]

    def embed(self, items: Any, rows: np.ndarray, batch_size: int) -> np.ndarray:
        texts = [items[row] for row in rows]
        padding = [texts[0]] * (batch_size - len(texts))
        return unit_scale(self._encode(texts + padding)[: len(rows)])

    def _encode(self, texts: list[str]) -> Any:
        return self._model.encode(texts, batch_size=len(texts), convert_to_tensor=True, show_progress_bar=False)

    def _count_tokens(self, texts: list[str]) -> list[int]:
        tokenizer = self._model.tokenizer
        if not callable(tokenizer):  # Static embeddings have a bare tokenizer.
            return [_UNCOUNTED_LENGTH] * len(texts)
        tokens = tokenizer(texts, truncation=True, max_length=self._model.max_seq_length)
        return [len(ids) for ids in tokens["input_ids"]]


_load = cache(_SentenceNetwork)
