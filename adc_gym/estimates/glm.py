"""Bayesian generalised linear models with a normal prior on each coefficient, by Laplace's approximation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

_MOST_STEPS = 30
_LONGEST_STEP = 1.0  # For any coefficient. Newton's method overshoots where the likelihood is flat.
_TOLERANCE = 1e-3

# From responses and linear predictors to the log-likelihood's slope, and Fisher's information, for each row.
Family = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Term(NamedTuple):
    """Columns of the design, whose coefficients share a normal prior."""

    columns: sparse.csr_array
    mean: float
    spread: float


def slope(values: np.ndarray, *, mean: float = 0, spread: float) -> Term:
    return Term(sparse.csr_array(values.astype(float)[:, None]), mean, spread)


def effects(groups: np.ndarray, *, spread: float) -> Term:
    """A coefficient for each distinct value of `groups`."""
    distinct, codes = np.unique(groups, return_inverse=True)
    rows = np.arange(len(groups))
    return Term(sparse.csr_array((np.ones(len(rows)), (rows, codes)), (len(rows), len(distinct))), 0, spread)


def logistic(responses: np.ndarray, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chances = special.expit(predictors)
    return responses - chances, chances * (1 - chances)


def gamma(responses: np.ndarray, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For positive responses, whose mean is the exponential of the predictor."""
    return responses * np.exp(-predictors) - 1, np.ones(len(responses))


def draw_predictors(
    terms: Sequence[Term],
    family: Family,
    responses: np.ndarray,
    weights: np.ndarray,
    num_draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fit the first rows of the design, which have `responses`, and draw the linear predictors of the other rows.

    Returns:
        Shape (other rows, num_draws). The draws come in opposite pairs, which steadies their mean.
    """
    design = sparse.hstack([term.columns for term in terms], format="csr")
    known = design[: len(responses)]
    widths = [term.columns.shape[1] for term in terms]
    prior = np.repeat([float(term.mean) for term in terms], widths)
    precisions = np.repeat([term.spread**-2.0 for term in terms], widths)

    coefficients = prior.copy()
    for _ in range(_MOST_STEPS):
        slopes, information = family(responses, known @ coefficients)
        gradient = known.T @ (weights * slopes) - precisions * (coefficients - prior)
        hessian = (known.T @ known.multiply((weights * information)[:, None])).toarray() + np.diag(precisions)
        factor = linalg.cholesky(hessian)
        step = linalg.cho_solve((factor, False), gradient)
        longest = np.abs(step).max()
        coefficients += step / max(longest / _LONGEST_STEP, 1)
        if longest < _TOLERANCE:
            break

    deviations = linalg.solve_triangular(factor, rng.standard_normal((len(prior), -(-num_draws // 2))))
    draws = coefficients[:, None] + np.hstack([deviations, -deviations])[:, :num_draws]
    return design[len(responses) :] @ draws
