"""Guessing an item's source from its input, as learnt from the unlabelled pool."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adc_gym.learners.head.calibration import blend, fit_logit_weights
from adc_gym.learners.head.covariances import solve_covariance
from adc_gym.learners.head.tokens import PADDING, sum_by_text, sum_by_token

COVARIANCE_SHRINKAGE = 0.01
TOKEN_PSEUDOCOUNT = 0.1
VOTE_PSEUDOCOUNT = 0.2
MAX_CALIBRATION_ITEMS = 4000
MAX_LOGIT_GAP = 100.0


@dataclass(frozen=True)
class SourceClassifier:
    """A calibrated blend of linear discriminants, naive Bayes on the tokens and the neighbours' vote.

    Attributes:
        slopes: The discriminants' coefficients, shape (dense columns, sources).
        intercepts: Shape (sources,).
        token_scores: Each token's log-frequency, shape (vocabulary, sources); empty without tokens.
        pool_sources: The source of each row of the pool.
        weights: The weight of each of the three.
    """

    slopes: Tensor
    intercepts: Tensor
    token_scores: Tensor
    pool_sources: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, dense: Tensor, token_ids: Tensor, neighbours: Tensor, sources: Tensor) -> Self:
        """Learns from the pool. The sources count from 0 with no gaps; any other argument may have no columns."""
        members = F.one_hot(sources).float()
        counts = members.sum(0)
        means = members.T @ dense / counts[:, None]
        residuals = dense - means[sources]
        ridge = COVARIANCE_SHRINKAGE * dense.square().mean() + torch.finfo().eps
        slopes = solve_covariance(residuals, ridge, means.T)
        intercepts = counts.log() - (means.T * slopes).sum(0) / 2

        token_scores = torch.zeros(0, len(counts))
        if token_ids.shape[1]:
            frequencies = sum_by_token(token_ids, torch.ones(token_ids.shape), members) + TOKEN_PSEUDOCOUNT
            token_scores = (frequencies / frequencies.sum(0)).log()

        prior = torch.zeros(3)
        rows = slice(None, None, len(dense) // MAX_CALIBRATION_ITEMS + 1)
        uncalibrated = cls(slopes, intercepts, token_scores, sources, prior)
        scores = uncalibrated.score(dense[rows], token_ids[rows], neighbours[rows])
        return cls(slopes, intercepts, token_scores, sources, fit_logit_weights(scores, sources[rows], prior))

    def __call__(self, dense: Tensor, token_ids: Tensor, neighbours: Tensor) -> Tensor:
        """Probabilities, shape (n, sources). Negligible ones are zero, since subnormal numbers are slow."""
        probabilities = blend(self.score(dense, token_ids, neighbours), self.weights).softmax(1)
        return F.threshold(probabilities, torch.finfo().eps, 0)

    def score(self, dense: Tensor, token_ids: Tensor, neighbours: Tensor) -> Tensor:
        """The logits of each of the three, shape (3, n, sources)."""
        linear = dense @ self.slopes + self.intercepts
        bayes = torch.zeros_like(linear)
        if token_ids.shape[1]:
            bayes = sum_by_text(token_ids, (token_ids != PADDING).float(), self.token_scores)
        votes = torch.full_like(linear, VOTE_PSEUDOCOUNT)
        votes.scatter_add_(1, self.pool_sources[neighbours], torch.ones(neighbours.shape))
        return torch.stack([linear, bayes, votes.log()]).log_softmax(2).clamp(min=-MAX_LOGIT_GAP)
