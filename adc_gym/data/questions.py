"""Questions about images, as the inputs of a vision-language model of the SmolVLM family."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from adc_gym.data.backbones import Backbone, Network, find_revision, loading
from adc_gym.data.cells import to_text
from adc_gym.data.feature_rows import FeatureRows
from adc_gym.data.image_backbones import image_content
from adc_gym.data.images import ImageColumn
from adc_gym.data.split import Rows
from adc_gym.data.tables import Table
from adc_gym.errors import InputError
from adc_gym.hardware import device_name

MOST_QUESTION_TOKENS = 64  # Longer ones are cut. VQAv2's questions are shorter.
MOST_ANSWER_TOKENS = 16
PADDING = -1
IMAGE = "<image>"
END = "<end_of_utterance>"
# The model's chat form for one image that is not split into tiles.
_BEFORE = "<|im_start|>User:<fake_token_around_image><global-img>"
_BETWEEN = "<fake_token_around_image>"
_AFTER = f"{END}\nAssistant:"
_DRAFT_SIDE = 256


def load_network(name: str) -> Any:
    import transformers  # It takes seconds.

    with loading("vision-language", name):
        return transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32, use_safetensors=True)


@cache
def _load(kind: str, name: str) -> Any:
    import transformers  # It takes seconds.

    with loading("vision-language", name):
        return getattr(transformers, kind).from_pretrained(name)


@dataclass(frozen=True)
class QuestionEncoder:
    """Gives float32 vectors: the prompt's token ids, padded with -1, then the frozen vision tower's tokens."""

    backbone: str
    image_size: int

    @property
    def columns(self) -> list[str]:
        return ["image", "question"]

    @property
    def num_image_tokens(self) -> int:
        config = _load("AutoConfig", self.backbone)
        if config.model_type not in ("idefics3", "smolvlm"):
            raise InputError(f"{self.backbone!r} is a {config.model_type} model; give one of the SmolVLM family")
        step = config.vision_config.patch_size * config.scale_factor
        most = config.vision_config.image_size
        if self.image_size not in range(step, most + 1, step):
            raise InputError(f"image_size must be a multiple of {step} up to {most}, not {self.image_size}")
        return (self.image_size // step) ** 2

    @property
    def prompt_length(self) -> int:
        return len(self.prompts([""])[0])

    @property
    def end_token(self) -> int:
        return self._tokens([END], special=True)[0][0]

    def encode(self, table: Table, device: str | None) -> Rows:
        """The tower runs once per image, however many questions it has."""
        cells = table.column("image")
        image_codes = pd.factorize(cells)[0] if isinstance(cells.iloc[0], str) else np.arange(len(table))
        questions = to_text(table.column("question"))
        if questions.isna().any():
            raise InputError(f"{table.place('question', int(questions.isna().argmax()))}: no question")
        _, firsts, image_rows = np.unique(image_codes, return_index=True, return_inverse=True)
        images = ImageColumn(table.rows(firsts), "image")
        images.check_files()
        return _Prompts(self, questions.array, image_rows, FeatureRows(_TowerBackbone(self, device), images))

    def prompts(self, questions: list[str]) -> np.ndarray:
        before, after = self._tokens([_BEFORE + IMAGE * self.num_image_tokens + _BETWEEN, _AFTER], special=True)
        rows = [before + each[:MOST_QUESTION_TOKENS] + after for each in self._tokens(questions)]
        return _padded(rows, len(before) + MOST_QUESTION_TOKENS + len(after))

    def answers(self, texts: list[str]) -> np.ndarray:
        """Labels: each answer's tokens and the one that ends it, padded with -1."""
        codes, distinct = pd.factorize(pd.Series(texts))
        end = self.end_token
        tokens = self._tokens([f" {text}" for text in distinct])
        return _padded([[*each[: MOST_ANSWER_TOKENS - 1], end] for each in tokens], MOST_ANSWER_TOKENS)[codes]

    def decode(self, answers: np.ndarray) -> list[str]:
        tokenizer = _load("AutoTokenizer", self.backbone)
        return [tokenizer.decode(row[row >= 0].tolist(), skip_special_tokens=True).strip() for row in answers]

    def _tokens(self, texts: list[str], *, special: bool = False) -> list[list[int]]:
        """Without `special`, a question that mentions `<image>` stays text."""
        tokenizer = _load("AutoTokenizer", self.backbone)
        return tokenizer(texts, add_special_tokens=False, split_special_tokens=not special)["input_ids"]


def _padded(rows: list[list[int]], length: int) -> np.ndarray:
    return np.array([row + [PADDING] * (length - len(row)) for row in rows], np.int64)


class _TowerBackbone(Backbone):
    def __init__(self, encoder: QuestionEncoder, device: str | None) -> None:
        self._encoder = encoder
        self._revision = find_revision("vision-language", encoder.backbone)
        self.name = encoder.backbone
        self.device = device_name(device)

    @property
    def identity(self) -> str:
        return f"vision tokens {self.name} {self._revision} {self._encoder.image_size}"

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32

    def content(self, items: ImageColumn, row: int) -> bytes:
        return image_content(items, row)

    def load(self) -> Network:
        return _load_tower(self._encoder, self.device)


class _Tower(Network):
    """The frozen vision tower and its connector, one image at a time."""

    def __init__(self, encoder: QuestionEncoder, device: str) -> None:
        model = load_network(encoder.backbone).model
        self._tower = model.vision_model.to(device)
        self._connector = model.connector.to(device)
        self._size = (encoder.image_size, encoder.image_size)
        self._device = device
        self.width = encoder.num_image_tokens * model.config.text_config.hidden_size

    def group(self, items: ImageColumn, rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
        return [(rows, 1)]

    def embed(self, items: ImageColumn, rows: np.ndarray, batch_size: int) -> np.ndarray:
        (row,) = rows
        image = items.read(row, at_least=_DRAFT_SIDE).resize(self._size, Image.Resampling.LANCZOS)
        pixels = torch.from_numpy(np.array(image)).to(self._device).permute(2, 0, 1)[None]
        tokens = self._connector(self._tower(pixels / 127.5 - 1).last_hidden_state)
        return tokens.flatten(1).cpu().numpy()


_load_tower = cache(_Tower)


@dataclass(frozen=True)
class _Prompts:
    encoder: QuestionEncoder
    questions: Any
    image_rows: np.ndarray
    features: FeatureRows

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        parts = [self.encoder.prompts(list(self.questions[ids])), self.features[self.image_rows[ids]]]
        return np.concatenate(parts, axis=1, dtype=np.float32)
