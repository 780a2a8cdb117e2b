"""Temperature and blend in one step: a weight for each expert, fitted to held-out predictions."""

import torch
import torch.nn.functional as F
from torch import Tensor

PRIOR_STRENGTH = 2.0
MAX_ITERATIONS = 25
MAX_HALVINGS = 8
TOLERANCE = 1e-2
SHARE_PRIOR_ITEMS = 10
PROBABILITY_FLOOR = 0.01
FLOOR_SHARPNESS = 20.0
LEAST_EXPONENT = -30.0


def split_folds(num_items: int, num_folds: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    """For each fold, its own rows and all the others."""
    rows = torch.arange(num_items)
    folds = torch.randperm(num_items, generator=torch.Generator().manual_seed(seed)) % num_folds
    return [(rows[folds == fold], rows[folds != fold]) for fold in range(num_folds)]


def floored(means: Tensor) -> Tensor:
    """Estimates of probabilities, kept above zero by a softplus. It is written out, since torch's own is slow."""
    exponents = (-FLOOR_SHARPNESS * means.abs()).clamp(min=LEAST_EXPONENT)
    return means.relu() + (1 + exponents.exp()).log() / FLOOR_SHARPNESS + PROBABILITY_FLOOR


def blend(scores: Tensor, weights: Tensor) -> Tensor:
    """Sums scores of shape (experts, n, outputs) with a weight per expert."""
    return torch.tensordot(weights, scores, dims=1)


def fit_logit_weights(scores: Tensor, labels: Tensor, prior: Tensor) -> Tensor:
    """The non-negative weights whose blend, as logits, best predicts the labels. Uses projected Newton steps.

    Args:
        scores: Held-out scores, shape (experts, n, classes).
        labels: Class indices, shape (n,).
        prior: The weights to use without evidence, shape (experts,).
    """
    rows = torch.arange(len(labels))
    observed = scores[:, rows, labels].sum(1)

    def objective(weights: Tensor) -> Tensor:
        loss = F.cross_entropy(blend(scores, weights), labels, reduction="sum")
        return loss + PRIOR_STRENGTH / 2 * (weights - prior).square().sum()

    weights = prior
    loss = objective(weights)
    for _ in range(MAX_ITERATIONS):
        weighted = scores * blend(scores, weights).softmax(1)
        expected = weighted.sum(2)
        gradient = expected.sum(1) - observed + PRIOR_STRENGTH * (weights - prior)
        hessian = weighted.flatten(1) @ scores.flatten(1).T - expected @ expected.T
        free = ((weights > 0) | (gradient < 0)).float()
        hessian = hessian * free * free[:, None] + PRIOR_STRENGTH * torch.eye(len(prior))
        step = torch.linalg.solve(hessian, gradient * free)
        for halvings in range(MAX_HALVINGS):
            proposal = (weights - step / 2**halvings).clamp(min=0)
            gain = loss - objective(proposal)
            if gain > 0:
                weights = proposal
                loss = loss - gain
                break
        if not gain > TOLERANCE:
            break
    return weights


def fit_share(correction: Tensor, residuals: Tensor) -> float:
    """The share of a correction, from 0 to 1, that best removes the residuals. Few items leave it near a half."""
    slope = float((correction * residuals).sum() / correction.square().sum().clamp(min=torch.finfo().tiny))
    count = len(residuals)
    return (count * min(max(slope, 0.0), 1.0) + SHARE_PRIOR_ITEMS / 2) / (count + SHARE_PRIOR_ITEMS)
