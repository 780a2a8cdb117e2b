"""Kernel ridge regression with exact held-out predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from adc_gym.learners.head.chunks import chunks
from adc_gym.learners.head.kernels import Kernel
from adc_gym.learners.head.products import weighted_sums
from adc_gym.learners.head.tokens import sum_by_text, sum_by_token, token_similarity
from adc_gym.learners.head.views import Views

MAX_CENTRES = 4096
CHUNK_SIZE = 256
NYSTROEM_JITTER = 1e-3
JITTER_SHARES = (1e-4, 1e-3, 1e-2, 1e-1)


@dataclass(frozen=True)
class KernelRidge:
    """A fitted model.

    Attributes:
        kernel: The kernel's settings.
        centres: The labelled items that the model is expanded in.
        rows: Which of the training items they are.
        dual: Their coefficients, shape (centres, outputs).
        token_slopes: The n-gram term in primal form, shape (vocabulary, outputs); empty without tokens.
    """

    kernel: Kernel
    centres: Views
    rows: Tensor
    dual: Tensor
    token_slopes: Tensor

    def __call__(self, views: Views) -> Tensor:
        """Shape (n, outputs)."""
        centres = self.centres.in_bfloat16() if views.embeddings.dtype == torch.bfloat16 else self.centres
        blocks = (self.kernel.dense(views.take(rows), centres) for rows in chunks(views.table.shape[0], CHUNK_SIZE))
        outputs = torch.cat([weighted_sums(block, self.dual) for block in blocks]).contiguous()
        if views.token_ids.shape[1]:
            outputs += sum_by_text(views.token_ids, views.token_weights, self.token_slopes)
        return outputs


class RidgeFit(NamedTuple):
    """A model, and what it would have said of each training item without that item, shape (n, outputs)."""

    model: KernelRidge
    leave_one_out: Tensor


def fit_ridge(kernel: Kernel, views: Views, targets: Tensor, generator: torch.Generator) -> RidgeFit:
    """Exact up to `MAX_CENTRES` items. Beyond, a Nystroem model on that many learns from all, at linear cost."""
    ridges = kernel.ridges(views)
    if len(targets) <= MAX_CENTRES:
        rows = torch.arange(len(targets))
        centres = views
        gram = _lower_gram(kernel, views)
        gram.diagonal().add_(ridges)
        inverse = torch.cholesky_inverse(factorise(gram))
        dual = inverse @ targets
        residuals = dual / inverse.diagonal()[:, None]
    else:
        rows = torch.randperm(len(targets), generator=generator)[:MAX_CENTRES]
        centres = views.take(rows)
        dual, residuals = _solve_nystroem(kernel, views, centres, targets, ridges)
    token_slopes = dual[:0]
    if views.token_ids.shape[1]:
        token_slopes = sum_by_token(centres.token_ids, centres.token_weights, dual * kernel.log_token_weight.exp())
    return RidgeFit(KernelRidge(kernel, centres, rows, dual, token_slopes), targets - residuals)


def join_ridges(models: Sequence[KernelRidge], trained_on: Sequence[Tensor], views: Views) -> KernelRidge:
    """One model that gives the outputs of several side by side, and computes the kernel that they share only once.

    Args:
        trained_on: For each model, the rows of `views` that it was fitted on.
    """
    all_rows = torch.cat([own[model.rows] for model, own in zip(models, trained_on, strict=True)])
    rows, places = all_rows.unique(return_inverse=True)
    duals = torch.block_diag(*(model.dual for model in models))
    dual = torch.zeros(len(rows), duals.shape[1]).index_add_(0, places, duals)
    token_slopes = torch.cat([model.token_slopes for model in models], dim=1)
    return KernelRidge(models[0].kernel, views.take(rows), rows, dual, token_slopes)


def factorise(gram: Tensor) -> Tensor:
    """The Cholesky factor. If rounding has made `gram` indefinite, its diagonal is raised as little as will do."""
    for share in JITTER_SHARES:
        factor, failed = torch.linalg.cholesky_ex(gram)
        if not failed:
            return factor
        gram.diagonal().mul_(1 + share)
    return torch.linalg.cholesky(gram)


def _solve_nystroem(
    kernel: Kernel, views: Views, centres: Views, targets: Tensor, ridges: Tensor
) -> tuple[Tensor, Tensor]:
    """The centres' coefficients and the leave-one-out residuals, holding one block of features at a time."""
    gram = _lower_gram(kernel, centres)
    gram.diagonal().add_(NYSTROEM_JITTER)
    root = factorise(gram)
    blocks = torch.arange(len(targets)).split(MAX_CENTRES)
    scales = ridges.rsqrt()

    def features(rows: Tensor) -> Tensor:
        cross = _gram(kernel, views.take(rows), centres).T
        return torch.linalg.solve_triangular(root, cross, upper=False) * scales[rows]

    precision = torch.eye(MAX_CENTRES)
    moments = torch.zeros(MAX_CENTRES, targets.shape[1])
    for rows in blocks:
        block = features(rows)
        precision.addmm_(block, block.T)
        moments.addmm_(block, targets[rows] * scales[rows, None])
    factor = factorise(precision)
    slopes = torch.cholesky_solve(moments, factor)
    residuals = []
    for rows in blocks:
        block = features(rows)
        leverage = torch.linalg.solve_triangular(factor, block, upper=False).square().sum(0)
        fitted = block.T @ slopes / scales[rows, None]
        residuals.append((targets[rows] - fitted) / (1 - leverage[:, None]).clamp(min=NYSTROEM_JITTER))
    return torch.linalg.solve_triangular(root.T, slopes, upper=True), torch.cat(residuals)


def _lower_gram(kernel: Kernel, views: Views) -> Tensor:
    """Right only on and below the diagonal, which is all that a Cholesky factorisation reads."""
    gram = torch.zeros(len(views.table), len(views.table))
    for rows in chunks(len(gram), CHUNK_SIZE):
        gram[rows, : rows.stop] = _gram(kernel, views.take(rows), views.take(slice(rows.stop)))
    return gram


def _gram(kernel: Kernel, left: Views, right: Views) -> Tensor:
    gram = torch.cat([kernel.dense(left.take(rows), right) for rows in chunks(len(left.table), CHUNK_SIZE)])
    if left.token_ids.shape[1]:
        cosines = token_similarity(left.token_ids, left.token_weights, right.token_ids, right.token_weights)
        gram.addcmul_(cosines, kernel.log_token_weight.exp())
    return gram
