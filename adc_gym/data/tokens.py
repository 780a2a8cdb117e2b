"""Texts as the hashed ids of their words or of their character n-grams."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.ragged import ragged_range

NUM_BUCKETS = 2**16
NUM_TOKENS = 256
_MOST_REMEMBERED = 50_000
_WORD = r"[\u0e00-\u0e7f\u3040-\u9fff]|\w+|[!?]"  # Scripts without spaces count each character as a word.
_EMOJI = "[\u2600-\u27bf\u2b00-\u2b55\U0001f1e6-\U0001faff]"


def with_emoji_named(texts: pd.Series) -> pd.Series:
    """Each emoji as its name in words, since tokenizers drop emoji or read them all alike."""
    has_emoji = texts.str.contains(_EMOJI).fillna(False).to_numpy(bool)
    if not has_emoji.any():
        return texts
    named = texts.copy()
    named[has_emoji] = [re.sub(f"({_EMOJI})\ufe0f?", _emoji_name, text).strip() for text in texts[has_emoji]]
    return named


def _emoji_name(match: re.Match[str]) -> str:
    return f" {unicodedata.name(match[1], f'emoji{ord(match[1])}').lower()} "


@dataclass(frozen=True)
class WordTokens:
    """The ids of each text's words and word pairs."""

    texts: Any

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        return _hashed_ids(_hasher(ngram_range=(1, 2), token_pattern=_WORD), list(self.texts[ids]))


@dataclass(frozen=True)
class CharacterTokens:
    """The ids of the runs of 3 to 5 characters within each text's words. A run asks for the same texts often."""

    texts: Any
    _remembered: dict[int, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        new_ids = ids[[each not in self._remembered for each in ids.tolist()]]
        hashed = _hashed_ids(_hasher(ngram_range=(3, 5), analyzer="char_wb"), list(self.texts[new_ids]))
        new = dict(zip(new_ids.tolist(), hashed, strict=True))
        if len(self._remembered) < _MOST_REMEMBERED:
            self._remembered.update(new)
        rows = [new[each] if each in new else self._remembered[each] for each in ids.tolist()]
        return np.array(rows, np.float32).reshape(len(ids), NUM_TOKENS)


@cache
def _hasher(**options: Any) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer  # Slow to import, and only text needs it.

    return HashingVectorizer(n_features=NUM_BUCKETS - 1, norm=None, **options)


def _hashed_ids(hasher: Any, texts: list[str]) -> np.ndarray:
    """Distinct ids from 1, in ascending order and padded with 0, as float32 of shape (len(texts), NUM_TOKENS).

    A longer text keeps its lowest hashes: a sample of the whole, and the same words in every text.
    """
    tokens = np.zeros((len(texts), NUM_TOKENS), np.float32)
    if not texts:
        return tokens
    hashed = hasher.transform(texts).sorted_indices()
    lengths = np.diff(hashed.indptr)
    rows = np.arange(len(texts)).repeat(lengths)
    places = ragged_range(lengths)
    kept = places < NUM_TOKENS
    tokens[rows[kept], places[kept]] = hashed.indices[kept] + 1
    return tokens
