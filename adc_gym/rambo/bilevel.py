"""The gradient of an outer loss with respect to the hyperparameters of an inner minimisation."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import grad


def hypergradient(
    inner: Callable[[Tensor, Tensor], Tensor],
    outer: Callable[[Tensor], Tensor],
    weights: Tensor,
    hyperparameters: Tensor,
    num_iterations: int,
) -> Tensor:
    """d outer(w(h)) / dh, where w(h) minimises inner(w, h) and `weights` is that minimum.

    By the implicit function theorem it is -(d2 inner / dh dw) H^-1 (d outer / dw), with H the inner Hessian.
    """
    weights, hyperparameters = weights.detach().requires_grad_(), hyperparameters.detach().requires_grad_()
    (slope,) = grad(inner(weights, hyperparameters), weights, create_graph=True)
    (target,) = grad(outer(weights), weights)
    solution = _conjugate_gradient(lambda v: grad(slope, weights, v, retain_graph=True)[0], target, num_iterations)
    return -grad(slope, hyperparameters, solution)[0]


def _conjugate_gradient(multiply: Callable[[Tensor], Tensor], target: Tensor, num_iterations: int) -> Tensor:
    """Stops at a direction without upward curvature, which a network short of its minimum can have."""
    solution, residual, direction = torch.zeros_like(target), target, target
    for _ in range(num_iterations):
        product, size = multiply(direction), residual @ residual
        if not (curvature := direction @ product) > 0:
            break
        solution = solution + size / curvature * direction
        residual = residual - size / curvature * product
        direction = residual + (residual @ residual) / size * direction
    return solution
