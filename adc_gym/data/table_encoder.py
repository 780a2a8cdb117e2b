"""From a table's numbers, dates, categories, lists and texts to one flat vector per row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from adc_gym.data.cells import to_codes, to_days, to_known_codes, to_numbers, to_text
from adc_gym.data.class_names import readable_names
from adc_gym.data.feature_rows import FeatureRows, feature_width
from adc_gym.data.layout import Layout
from adc_gym.data.ragged import ragged_range
from adc_gym.data.scaling import LARGEST_SCORE, fit_scale, num_scaled, scaled
from adc_gym.data.split import Rows
from adc_gym.data.tables import Table
from adc_gym.data.text_backbones import TextBackbone
from adc_gym.data.tokens import NUM_TOKENS, CharacterTokens, WordTokens, with_emoji_named
from adc_gym.data.vectors import LEAST_EMBEDDING, fit_vector_scale, to_vectors
from adc_gym.errors import InputError

MAX_CATEGORIES = 100  # Per column; rarer values share the code of unseen ones.
_LISTS_SAMPLED = 5000
_READERS = {"numeric": to_numbers, "date": to_days}


@dataclass(frozen=True)
class TableEncoder:
    """Gives float32 vectors: standardised numbers, missing-value flags, one-hot categories, lists of numbers, text.

    Text is a backbone's features, or else the hashed ids of its words and word pairs, padded with 0.

    Attributes:
        numbers: Per column its `kind`, `form`, what `fit_scale` gives, and whether it has a missing-value `flag`.
        categories: Per column the values that get an input of their own.
        decimal: The decimal mark, if the user named it.
        characters: Whether the hashed ids of the text's character n-grams follow, padded with 0.
        vectors: Per column of lists what `fit_vector_scale` gives. Short lists come before embeddings.
        names_emoji: Whether each emoji is read as its name.
    """

    numbers: dict[str, dict[str, Any]]
    categories: dict[str, list[str]]
    text: list[str]
    backbone: str | None = None
    decimal: str | None = None
    characters: bool = False
    vectors: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    names_emoji: bool = False

    @classmethod
    def fit(cls, table: Table, pool: np.ndarray, kinds: Mapping[str, str], backbone: str | None) -> "TableEncoder":
        """All statistics come from the rows in `pool`."""
        numbers = {}
        categories = {}
        vectors = {}
        for name, kind in kinds.items():
            if kind in _READERS:
                values, form = _READERS[kind](table, name)
                values = values[pool]
                known = values[~np.isnan(values)]
                numbers[name] = {"kind": kind, "form": form, **fit_scale(known), "flag": len(known) < len(pool)}
            elif kind == "embedding":
                sample = table.rows(pool[:: len(pool) // _LISTS_SAMPLED + 1])
                vectors[name] = fit_vector_scale(to_vectors(sample, name))
            elif kind == "categorical":
                codes, names = to_codes(table.column(name).iloc[pool])
                common = np.argsort(-np.bincount(codes + 1)[1:], kind="stable")[:MAX_CATEGORIES]
                categories[name] = [names[code] for code in common]
        text = [name for name, kind in kinds.items() if kind == "text"]
        if backbone and not text:
            raise InputError(f"the pretrained model {backbone!r} needs a text or an image column")
        by_length = dict(sorted(vectors.items(), key=lambda pair: len(pair[1]["mean"])))
        return cls(numbers, categories, text, backbone, table.decimal, vectors=by_length, names_emoji=True)

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories, *self.vectors, *self.text]

    @property
    def num_tokens(self) -> int:
        if not self.text:
            return 0
        num_words = 0 if self.backbone else NUM_TOKENS
        num_ngrams = NUM_TOKENS if self.characters else 0
        return num_words + num_ngrams

    @property
    def layout(self) -> Layout:
        num_numbers = sum(num_scaled(each) + each["flag"] for each in self.numbers.values())
        num_one_hot = sum(len(values) for values in self.categories.values())
        lengths = [len(each["mean"]) for each in self.vectors.values()]
        num_short = sum(length for length in lengths if length < LEAST_EMBEDDING)
        width = feature_width(TextBackbone(self.backbone, "cpu")) if self.backbone else 0
        return Layout(num_numbers + num_one_hot + num_short, sum(lengths) - num_short + width, self.num_tokens)

    def encode(self, table: Table, device: str | None) -> Rows:
        numbers = np.empty((len(table), sum(map(num_scaled, self.numbers.values()))), np.float32)
        flagged: list[bool] = []
        for name, each in self.numbers.items():
            values, _ = _READERS[each["kind"]](table, name, each["form"])
            for index, column in enumerate(scaled(values, each)):
                numbers[:, len(flagged)] = column
                flagged.append(each["flag"] and index == 0)
        codes = np.empty((len(table), len(self.categories)), np.int8)
        for index, (name, known) in enumerate(self.categories.items()):
            codes[:, index] = to_known_codes(table.column(name), known)
        lists = [_scaled_lists(table, name, each) for name, each in self.vectors.items()]
        return _Vectors(self, numbers, np.array(flagged, bool), codes, [*lists, *self._encode_text(table, device)])

    def name_features(self, class_names: Sequence[object], device: str | None) -> np.ndarray | None:
        """The names in the space and scale of the texts' features, shape (classes, num_embedding).

        None unless a backbone gives all the embeddings and the names say something.
        """
        names = readable_names(class_names)
        if not self.backbone or self.vectors or names is None:
            return None
        return FeatureRows(TextBackbone(self.backbone, device), names)[np.arange(len(names))]

    def _encode_text(self, table: Table, device: str | None) -> list[Rows]:
        if not self.text:
            return []
        texts = joined_text(table, self.text)
        if self.names_emoji:
            texts = with_emoji_named(pd.Series(texts)).array
        parts: list[Rows] = []
        if self.backbone:
            parts.append(FeatureRows(TextBackbone(self.backbone, device), texts))
        else:
            parts.append(WordTokens(texts))
        if self.characters:
            parts.append(CharacterTokens(texts))
        return parts


def joined_text(table: Table, columns: Sequence[str]) -> Any:
    """Each row's text columns as one string, in an array that takes row numbers."""
    first, *rest = (to_text(table.column(name)).fillna("") for name in columns)
    if rest:
        return first.str.cat([each.array for each in rest], sep=" ").array
    return first.array


def _scaled_lists(table: Table, name: str, scale: Mapping[str, list[float]]) -> np.ndarray:
    """A missing list is the mean."""
    vectors = to_vectors(table, name, len(scale["mean"]))
    vectors -= scale["mean"]
    vectors /= scale["spread"]
    return np.nan_to_num(vectors, copy=False).clip(-LARGEST_SCORE, LARGEST_SCORE, out=vectors)


class _Vectors:
    """Keeps categories as codes and expands only the rows asked for."""

    def __init__(
        self, encoder: TableEncoder, numbers: np.ndarray, flagged: np.ndarray, codes: np.ndarray, rest: list[Rows]
    ) -> None:
        self._numbers = numbers
        self._flagged = flagged
        self._codes = codes
        self._rest = rest
        sizes = np.array([len(values) for values in encoder.categories.values()], int)
        self._column_of_input = np.arange(len(sizes)).repeat(sizes)
        self._code_of_input = ragged_range(sizes)

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        numbers = self._numbers[ids]
        missing = np.isnan(numbers)
        parts = [
            np.where(missing, 0, numbers),
            missing[:, self._flagged],
            self._codes[ids][:, self._column_of_input] == self._code_of_input,
        ]
        return np.concatenate(parts + [each[ids] for each in self._rest], axis=1, dtype=np.float32)
