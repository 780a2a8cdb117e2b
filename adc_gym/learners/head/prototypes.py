"""A prototype for each class, found in the unlabelled pool from class names or from a model's answers."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.learners.head.tokens import sum_by_text, sum_by_token
from adc_gym.learners.head.views import Views

NAME_ANCHOR = 0.5
SHARPNESS = 3.0
MIN_SPREAD = 1e-6
MIN_PROBABILITY = 1e-6
COSINE_SCALE = 10.0


@dataclass(frozen=True)
class Prototypes:
    """What the pool's items of each class have in common, by a model's answers. An empty block leaves a part empty.

    Attributes:
        embeddings: Mean embeddings, shape (classes, d).
        tokens: The same for the n-grams, shape (vocabulary, classes).
    """

    embeddings: Tensor
    tokens: Tensor

    @classmethod
    def fit(cls, probabilities: Tensor, pool: Views, pool_sources: Tensor) -> Self:
        """Learns from soft pseudo-labels of shape (n, classes)."""
        tokens = _token_slopes(probabilities, pool) if pool.token_ids.shape[1] else torch.zeros(0)
        return cls(_class_means(probabilities, pool.embeddings.float(), pool_sources), tokens)

    @classmethod
    def average(cls, several: list[Self]) -> Self:
        embeddings = torch.stack([each.embeddings for each in several]).mean(0)
        return cls(embeddings, torch.stack([each.tokens for each in several]).mean(0))

    def __call__(self, views: Views) -> dict[str, Tensor]:
        """Each part's logits, shape (n, classes)."""
        scores = {}
        if self.embeddings.numel():
            scores["prototypes"] = COSINE_SCALE * views.embeddings.float() @ self.embeddings.T
        if self.tokens.numel():
            scores["token prototypes"] = sum_by_text(views.token_ids, views.token_weights, self.tokens)
        return scores


def prototypes_from_names(name_features: Tensor, pool: Tensor) -> Tensor:
    """Moves each name towards the centre of the items that it attracts. It uses no label.

    The names are centred on their own mean, which removes the gap between an image-text model's two modalities.
    They move only once: with more steps a name drifts towards a source's style.

    Args:
        name_features: Shape (classes, d).
        pool: Centred unit embeddings, shape (n, d).

    Returns:
        Shape (classes, d), scaled so that products with the pool's embeddings serve as logits.
    """
    names = F.normalize(name_features)
    names = F.normalize(names - names.mean(0))
    probabilities = (pool @ _scale(names, pool).T).softmax(1)
    centres = F.normalize(probabilities.T @ pool)
    return _scale(F.normalize(centres + NAME_ANCHOR * names), pool)


def _class_means(probabilities: Tensor, pool: Tensor, pool_sources: Tensor) -> Tensor:
    """The unit mean of each class, shape (classes, d). An item counts more for the classes common in its source."""
    probabilities = probabilities.clamp(min=MIN_PROBABILITY)
    members = F.one_hot(pool_sources).float()
    source_given_class = F.normalize(members.T @ probabilities, p=1, dim=0)
    probabilities = F.normalize(probabilities * source_given_class[pool_sources], p=1)
    return F.normalize(probabilities.T @ pool)


def _token_slopes(probabilities: Tensor, pool: Views) -> Tensor:
    """How each n-gram goes with each class within a source, shape (vocabulary, classes), scaled to unit spread."""
    source_means = F.normalize(pool.sources, p=1, dim=0).T @ probabilities
    deviations = probabilities - pool.sources @ source_means
    prototypes = F.normalize(sum_by_token(pool.token_ids, pool.token_weights, deviations), dim=0)
    spread = sum_by_text(pool.token_ids, pool.token_weights, prototypes).square().mean().sqrt()
    return prototypes / spread.clamp(min=MIN_SPREAD)


def _scale(prototypes: Tensor, pool: Tensor) -> Tensor:
    spread = (pool @ prototypes.T).var(1, correction=0).mean().sqrt()
    return prototypes * SHARPNESS / spread.clamp(min=MIN_SPREAD)
