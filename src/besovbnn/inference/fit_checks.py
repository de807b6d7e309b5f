"""Warnings about a finished fit that should not be trusted."""

from __future__ import annotations

import warnings

import numpy as np
from scipy.special import chdtri

from besovbnn.inference import diagnostics
from besovbnn.inference.posterior import Posterior
from besovbnn.likelihood.gaussian import compute_log_likelihood
from besovbnn.numerics.arrays import Array

MAX_RESIDUAL_RATIO = 1.5  # between the residuals' root mean square and noise_sd, either way
FALSE_WARNING_PROBABILITY = 1e-4  # on each side; it widens that interval for a small sample
MAX_RESIDUAL_ROWS = 2000  # at which the posterior mean is evaluated
UNIT_SCALE = (0.1, 10.0)  # the range of x and the sd of y that the priors' constants suit


def warn_if_unconverged(posterior: Posterior) -> None:
    """Issue a `ConvergenceWarning`, with the values that fail the convergence rule."""
    found = posterior.diagnostics
    if found.converged:
        return
    cause = f"{', and '.join(found.list_mixing_failures())}. Raise effort"
    if found.is_mixed:
        cause = f"{found.divergent_share:.1%} of the draws follow a divergence. Use a smaller step"
    message = f"the chains did not converge: {cause}"
    warnings.warn(message, diagnostics.ConvergenceWarning, stacklevel=3)


def warn_if_noise_contradicted(posterior: Posterior, x: Array, y: Array, noise_sd: float) -> None:
    """Issue a `UserWarning` if the residuals are far from a known `noise_sd`.

    The draws' residuals are never smaller than those of the posterior mean. So the former must be
    too small, or the latter too large.
    """
    max_log_likelihood = compute_log_likelihood(np.zeros(1), noise_sd**-2, len(y))
    chi_square = 2 * np.mean(max_log_likelihood - posterior.stats["log_likelihood"])
    ratio, row_count = np.sqrt(max(chi_square, 0) / len(y)), len(y)
    if ratio > MAX_RESIDUAL_RATIO:
        rows = np.random.default_rng(0).choice(len(y), min(len(y), MAX_RESIDUAL_ROWS), False)
        mean_ratio = np.sqrt(np.mean((y[rows] - posterior.mean(x[rows])) ** 2)) / noise_sd
        ratio, row_count = max(mean_ratio, 1.0), len(rows)
    tails = [1 - FALSE_WARNING_PROBABILITY, FALSE_WARNING_PROBABILITY]
    low, high = np.sqrt(chdtri(row_count, tails) / row_count)
    if min(low, 1 / MAX_RESIDUAL_RATIO) <= ratio <= max(high, MAX_RESIDUAL_RATIO):
        return
    message = (
        f"the residuals are far {'above' if ratio > 1 else 'below'} noise_sd: their root mean "
        f"square is {ratio:.3g} times noise_sd. Check noise_sd, or leave it unknown"
    )
    scales = np.array([*np.ptp(x, axis=0)[np.ptp(x, axis=0) > 0], y.std()])
    offset = max(np.abs(x).min(axis=0).max(), abs(y.mean()))
    if ratio > 1 and (scales.min() < UNIT_SCALE[0] or max(scales.max(), offset) > UNIT_SCALE[1]):
        message += (
            f". x lies in [{x.min():.3g}, {x.max():.3g}], and y has mean {y.mean():.3g} and sd "
            f"{y.std():.3g}, but the prior suits x in [0, 1] and y of unit scale: rescale them, or "
            "use Regressor"
        )
    warnings.warn(message, UserWarning, stacklevel=3)
