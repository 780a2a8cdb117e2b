"""What the head needs of the pool's covariance. For very wide rows it is never formed, since its cost is cubic."""

import torch
from torch import Tensor

from adc_gym.learners.head.products import scatter_matrix

MOST_COLUMNS = 2048
NUM_ITERATIONS = 4


def principal_directions(rows: Tensor, count: int) -> Tensor:
    """An orthonormal basis of the `count` directions in which centred rows vary most, shape (columns, count).

    For very wide rows it is approximated by subspace iteration.
    """
    if rows.shape[1] <= MOST_COLUMNS:
        return torch.linalg.eigh(scatter_matrix(rows).double()).eigenvectors[:, -count:].float()
    basis = torch.randn(rows.shape[1], count, generator=torch.Generator().manual_seed(0), dtype=rows.dtype)
    for _ in range(NUM_ITERATIONS):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis.contiguous()


def solve_covariance(rows: Tensor, ridge: Tensor, right: Tensor) -> Tensor:
    """x for which (the covariance of centred `rows` + `ridge` I) x = `right`.

    For very wide rows, Woodbury's identity gives the same from the smaller matrix of products between rows.
    """
    num_rows, num_columns = rows.shape
    is_wide = num_columns > max(MOST_COLUMNS, num_rows)
    matrix = scatter_matrix(rows.T if is_wide else rows).double() / num_rows
    matrix.diagonal().add_(ridge)
    right = right.double()
    if not is_wide:
        return torch.linalg.solve(matrix, right).float()
    rows = rows.double()
    explained = rows.T @ torch.linalg.solve(matrix, rows @ right) / num_rows
    return ((right - explained) / ridge).float()
