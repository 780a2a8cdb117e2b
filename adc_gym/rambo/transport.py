"""The optimal-transport distance to the validation set, for a set of items with each of several batches added."""

import numpy as np
import torch
from torch import Tensor

_MOST_POINTS = 150  # Per side. The exact solver's time grows faster than the product of the two.
_MOST_ITERATIONS = 10**7
_OPTIMAL = 1  # The solver's result code.


def transport_distances(points: Tensor, batches: Tensor, validation: Tensor, rng: np.random.Generator) -> Tensor:
    """The cost, in squared Euclidean distance, of moving each enlarged set's uniform mass onto the validation set's.

    One exact solution, for the set as it is, serves all batches. Its dual potentials put a price on mass at any
    point, which gives a lower bound on the new distance that is tight for a small batch.

    Args:
        points: The set, shape (n, d).
        batches: Shape (batches, size, d).
        validation: Shape (m, d).
    """
    import ot  # It imports every array library that it finds, so only those who use RAMBO pay for it.

    starts = points[rng.permutation(len(points))[:_MOST_POINTS]]
    ends = validation[rng.permutation(len(validation))[:_MOST_POINTS]]
    costs = torch.cdist(starts, ends).square().double().numpy()
    # Empty weights mean uniform mass.
    distance, log = ot.emd2([], [], costs, numItermax=_MOST_ITERATIONS, log=True)
    # At its iteration cap the solver only warns and returns a wrong cost.
    if log["result_code"] != _OPTIMAL:
        raise RuntimeError(f"the transport solver failed: {log['warning']}")
    potentials = torch.from_numpy(log["v"] - log["v"].mean()).float()
    prices = (torch.cdist(batches.flatten(0, 1), ends).square() - potentials).amin(1).view(batches.shape[:2])
    return (len(points) * float(distance) + prices.sum(1)) / (len(points) + batches.shape[1])
