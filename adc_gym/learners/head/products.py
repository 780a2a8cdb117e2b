"""Large float32 matrix products at the speed that the CPU allows.

torch's `@` calls MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, which torch also ships, is twice as fast
there. But it spends milliseconds on compiling each new shape, so the matrices are padded to one of a few.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

ROW_MULTIPLE = 128
MOST_PADDED_ROWS = 4096  # A longer matrix is the pool, whose shape stays the same.
LEAST_SIZE = 48  # Of each of the three dimensions.
_USES_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def inner_products(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` in float32. Both may be in bfloat16."""
    is_traced = torch.compiler.is_exporting() or left.requires_grad
    if is_traced or not _USES_ONEDNN or min(*left.shape, len(right)) < LEAST_SIZE:
        return left.float() @ right.float().T
    products = torch.ops.mkldnn._linear_pointwise(_padded(left), _padded(right), None, "none", [], "")
    return products[: len(left), : len(right)].float()


def weighted_sums(matrix: Tensor, weights: Tensor) -> Tensor:
    """`matrix @ weights`. Where the weights have few columns, MKL is several times as fast on the transposes."""
    if torch.compiler.is_exporting() or weights.shape[1] >= LEAST_SIZE:
        return inner_products(matrix, weights.T)
    return (weights.T.contiguous() @ matrix.T).T


def scatter_matrix(rows: Tensor) -> Tensor:
    """`rows.T @ rows`. NumPy sees that it is symmetric, and does half the work."""
    array = rows.numpy()
    return torch.from_numpy(array.T @ array)


def _padded(rows: Tensor) -> Tensor:
    num_missing = -len(rows) % ROW_MULTIPLE
    return F.pad(rows, (0, 0, 0, num_missing)) if num_missing and len(rows) < MOST_PADDED_ROWS else rows
