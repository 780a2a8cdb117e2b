"""The optimal-transport distance from subsets to the validation set."""

import numpy as np

_MOST_POINTS = 400  # Per side. The exact solver's time grows faster than the product of the two.
_MOST_ITERATIONS = 10**7
_OPTIMAL = 1  # The solver's result code.


def transport_distances(
    points: np.ndarray, members: np.ndarray, validation: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The exact cost, in squared Euclidean distance, of moving each subset's uniform mass onto the validation set's.

    Args:
        points: Shape (n, d).
        members: Which points each subset holds, shape (S, n).
        validation: Shape (m, d).
    """
    import ot  # It imports every array library that it finds, so only those who use RAMBO pay for it.

    order = rng.permutation(len(points))  # One order for all subsets, so large ones are thinned alike.
    targets = validation[rng.permutation(len(validation))[:_MOST_POINTS]]
    costs = ot.dist(points[order].astype(float), targets.astype(float))
    distances = []
    for subset in members[:, order]:
        rows = np.flatnonzero(subset)[:_MOST_POINTS]
        # Empty weights mean uniform mass.
        distance, log = ot.emd2([], [], costs[rows], numItermax=_MOST_ITERATIONS, log=True)
        # At its iteration cap the solver only warns and returns a wrong cost.
        if log["result_code"] != _OPTIMAL:
            raise RuntimeError(f"the transport solver failed: {log['warning']}")
        distances.append(distance)
    return np.array(distances)
