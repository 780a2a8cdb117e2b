"""Choosing the kernel's settings by the marginal likelihood of the labels."""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor

from adc_gym.learners.head.kernels import Kernel, embedding_kernels
from adc_gym.learners.head.ridge import factorise
from adc_gym.learners.head.tokens import token_similarity
from adc_gym.learners.head.views import Views
from adc_gym.learners.optimisers import Adam

BATCH_SIZE = 384
LEARNING_RATE = 0.12
MIXING_LEARNING_RATE = 0.03
FINAL_RATE_SHARE = 0.2
BETAS = (0.8, 0.95)
PRIOR_PRECISIONS = {
    "log_weights": 0.5,
    "log_same_source": 0.5,
    "log_token_weight": 0.5,
    "log_ridge": 0.25,
    "log_source_ridges": 4.0,
    "log_scales": 1.0,
    "mixing": 10.0,
}
MAX_MIXED_COLUMNS = 32
LARGEST_SETTING = 5.0  # Labels without any noise would drive the weights up for ever.
MIN_SUM_OF_SQUARES = 1e-9


class Batch(NamedTuple):
    """Labelled items, with the terms of the kernel between them that no setting changes."""

    views: Views
    targets: Tensor
    fixed: dict[str, Tensor]


def tune(
    start: Kernel, views: Views, targets: Tensor, is_numeric: Tensor, num_steps: int, generator: torch.Generator
) -> Kernel:
    """Takes Adam steps on batches of bounded size, so that the cost does not grow with the labels.

    Args:
        start: The settings to start from.
        views: The labelled items.
        targets: Centred targets, shape (n, outputs).
        is_numeric: Whether each table column may be mixed with others.
        num_steps: How many batches to use.
        generator: Draws the batches.
    """
    kernel = Kernel(*(setting.clone().requires_grad_() for setting in start))
    precisions = [PRIOR_PRECISIONS[name] for name in Kernel._fields]
    optimiser = Adam(kernel[:-1], weight_decay=0, betas=BETAS)
    mixing_optimiser = Adam([kernel.mixing], weight_decay=0, betas=BETAS)
    mixable = is_numeric & is_numeric[:, None] & (is_numeric.sum() <= MAX_MIXED_COLUMNS)
    for step, batch in enumerate(_batches(views, targets, generator, num_steps)):
        with torch.enable_grad():
            loss = _loss(kernel, batch) * (len(targets) / len(batch.targets))
            slopes = torch.autograd.grad(loss, kernel, materialize_grads=True)
        share = torch.tensor(1 - (1 - FINAL_RATE_SHARE) * step / num_steps)
        with torch.no_grad():
            *gradients, mixing_gradient = torch._foreach_add(slopes, torch._foreach_mul(kernel, precisions))
            optimiser.step(gradients, share * LEARNING_RATE)
            mixing_optimiser.step([(mixing_gradient * mixable).contiguous()], share * MIXING_LEARNING_RATE)
            for setting in kernel:
                setting.clamp_(-LARGEST_SETTING, LARGEST_SETTING)
    return Kernel(*(setting.detach() for setting in kernel))


def _batches(views: Views, targets: Tensor, generator: torch.Generator, num_steps: int) -> Iterator[Batch]:
    """A batch is a run of items in the order of their sources. That keeps them as dense as in the whole collection."""
    count = len(targets)
    if count <= BATCH_SIZE:
        yield from repeat(Batch(views, targets, _fixed_terms(views)), num_steps)
        return
    shuffled = torch.randperm(count, generator=generator)
    order = shuffled[views.sources.argmax(1)[shuffled].argsort(stable=True)]
    # Where the batches cover all pairs of items more than once, the fixed terms are made only once.
    all_fixed = _fixed_terms(views) if count**2 < num_steps * BATCH_SIZE**2 else None
    for step in range(num_steps):
        rows = order[(torch.arange(BATCH_SIZE) + step * BATCH_SIZE) % count]
        own = views.take(rows)
        if all_fixed is None:
            fixed = _fixed_terms(own)
        else:
            fixed = {name: term.index_select(0, rows).index_select(1, rows) for name, term in all_fixed.items()}
        yield Batch(own, targets[rows], fixed)


def _fixed_terms(views: Views) -> dict[str, Tensor]:
    terms = embedding_kernels(views, views)
    if views.token_ids.shape[1]:
        tokens = (views.token_ids, views.token_weights)
        terms["tokens"] = token_similarity(*tokens, *tokens)
    return terms


def _loss(kernel: Kernel, batch: Batch) -> Tensor:
    """A stand-in with the gradient of the negative log marginal likelihood, per output and at the best scale."""
    views, targets, fixed = batch
    of_embeddings = {name: term for name, term in fixed.items() if name != "tokens"}
    gram = kernel.dense(views, views, of_embeddings) + kernel.ridges(views).diag()
    if "tokens" in fixed:
        gram = gram + kernel.log_token_weight.exp() * fixed["tokens"]
    with torch.no_grad():
        inverse = torch.cholesky_inverse(factorise(gram.clone()))
        dual = inverse @ targets
        variance = (dual * targets).sum().clamp(min=MIN_SUM_OF_SQUARES) / len(targets)
        gradient = (inverse - dual @ dual.T / variance) / 2
    return (gradient * gram).sum()
