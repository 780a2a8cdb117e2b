"""Bayesian generalised linear models with normal priors, by Laplace's approximation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

# Groups usually differ about as much as their term's prior says, but sometimes many times more. The data decide.
_CHANCES_OF_SCALES = {1: 0.7, 3: 0.2, 9: 0.1}
_MOST_STEPS = 30
_LONGEST_STEP = 1.0  # For any coefficient. Newton's method overshoots where the likelihood is flat.
_TOLERANCE = 3e-3

# From responses and linear predictors to each row's log-likelihood, its slope, and Fisher's information.
Family = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Term(NamedTuple):
    """Columns of the design, whose coefficients share a normal prior.

    Attributes:
        is_scaled: Whether its spread may turn out to be a multiple of the one given.
    """

    columns: sparse.csr_array
    mean: float
    spread: float
    is_scaled: bool = False


class _Posterior(NamedTuple):
    """`factor` is the upper Cholesky factor of its precision."""

    mode: np.ndarray
    factor: np.ndarray
    log_evidence: float


def slope(values: np.ndarray, *, mean: float = 0, spread: float) -> Term:
    return Term(sparse.csr_array(values.astype(float)[:, None]), mean, spread)


def effects(groups: np.ndarray, values: np.ndarray | None = None, *, spread: float, is_scaled: bool = False) -> Term:
    """For each distinct value of `groups` an intercept, or a slope on `values`."""
    distinct, codes = np.unique(groups, return_inverse=True)
    rows = np.arange(len(groups))
    entries = np.ones(len(rows)) if values is None else values
    return Term(sparse.csr_array((entries, (rows, codes)), (len(rows), len(distinct))), 0, spread, is_scaled)


def logistic(responses: np.ndarray, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    chances = special.expit(predictors)
    return responses * predictors - np.logaddexp(0, predictors), responses - chances, chances * (1 - chances)


def gamma(responses: np.ndarray, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For positive responses, whose mean is the exponential of the predictor."""
    ratios = responses * np.exp(-predictors)
    return -ratios - predictors, ratios - 1, np.ones(len(responses))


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
        Shape (other rows, num_draws), for an even number of draws. They come in opposite pairs, which steadies means.
    """
    design = sparse.hstack([term.columns for term in terms], format="csr")
    widths = [term.columns.shape[1] for term in terms]
    means = np.repeat([float(term.mean) for term in terms], widths)
    posteriors = []
    for scale in _CHANCES_OF_SCALES:
        spreads = np.repeat([term.spread * (scale if term.is_scaled else 1.0) for term in terms], widths)
        posteriors.append(_fit(design[: len(responses)], family, responses, weights, means, spreads))

    chances = special.softmax(np.log(list(_CHANCES_OF_SCALES.values())) + [each.log_evidence for each in posteriors])
    draws = []
    for posterior, num_pairs in zip(posteriors, rng.multinomial(num_draws // 2, chances), strict=True):
        if num_pairs:
            deviations = linalg.solve_triangular(posterior.factor, rng.standard_normal((len(means), num_pairs)))
            draws += [posterior.mode[:, None] + deviations, posterior.mode[:, None] - deviations]
    return design[len(responses) :] @ np.hstack(draws)


def _fit(
    design: sparse.csr_array,
    family: Family,
    responses: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    spreads: np.ndarray,
) -> _Posterior:
    """By Fisher's scoring."""
    mode = means
    for _ in range(_MOST_STEPS):
        _, slopes, information = family(responses, design @ mode)
        gradient = design.T @ (weights * slopes) - (mode - means) / spreads**2
        hessian = (design.T @ design.multiply((weights * information)[:, None])).toarray() + np.diag(spreads**-2)
        factor = linalg.cholesky(hessian)
        step = linalg.cho_solve((factor, False), gradient)
        longest = np.abs(step).max()
        mode = mode + step / max(longest / _LONGEST_STEP, 1)
        if longest < _TOLERANCE:
            break
    log_joint = weights @ family(responses, design @ mode)[0] - np.square((mode - means) / spreads).sum() / 2
    return _Posterior(mode, factor, log_joint - np.log(spreads * factor.diagonal()).sum())
