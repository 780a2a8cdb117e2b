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
    weights = weights.detach().requires_grad_()
    hyperparameters = hyperparameters.detach().requires_grad_()
    (inner_gradient,) = grad(inner(weights, hyperparameters), weights, create_graph=True)
    (outer_gradient,) = grad(outer(weights), weights)

    def hessian_product(vector: Tensor) -> Tensor:
        return grad(inner_gradient, weights, vector, retain_graph=True)[0]

    solution = _conjugate_gradient(hessian_product, outer_gradient, num_iterations)
    return -grad(inner_gradient, hyperparameters, solution)[0]


def _conjugate_gradient(multiply: Callable[[Tensor], Tensor], target: Tensor, num_iterations: int) -> Tensor:
    """Stops at a direction without upward curvature, which a network short of its minimum can have."""
    solution = torch.zeros_like(target)
    residual = target
    direction = target
    for _ in range(num_iterations):
        product = multiply(direction)
        squared_norm = residual @ residual
        curvature = direction @ product
        if not curvature > 0:  # Also when it is NaN.
            break
        step_size = squared_norm / curvature
        solution = solution + step_size * direction
        residual = residual - step_size * product
        direction = residual + (residual @ residual) / squared_norm * direction
    return solution
