"""Adaptive quadrature in log space, for tail masses far below the float64 range."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import integrate, special

from besovbnn.numerics.arrays import Array

MAX_LOG_ARGUMENT = 700.0  # exp(+-700) is a normal float64, even after scaling by a few thousand
TOLERANCE = 1e-10
MAX_PANEL_COUNT = 20_000

# A closed Newton-Cotes rule evaluates both ends of a panel, so it detects a jump anywhere in it.
_NODES = np.linspace(0, 1, 13)
_WEIGHTS = integrate.newton_cotes(6, 1)[0] / 6


def compute_log_integral(
    log_pdf: Callable[[Array], Array], low: float, high: float = math.inf
) -> float:
    """Return the log of the integral of exp(log_pdf) over [low, high], or NaN without convergence.

    The substitution t = low + e^u covers every scale of float64. Panels in u are bisected until
    the error of the result is about TOLERANCE max(1, |result|).
    """
    start = math.log(low) - 38 if low > 0 else -MAX_LOG_ARGUMENT
    stop = min(math.log(high - low), MAX_LOG_ARGUMENT) if high > low else -math.inf
    if stop <= start:
        return math.nan

    def compute_log_integrand(u: Array) -> Array:
        t = np.clip(low + np.exp(u), np.nextafter(low, high), high)  # excludes a jump at `low`
        return log_pdf(t.ravel()).reshape(u.shape) + u

    left, step = np.linspace(start, stop, math.ceil((stop - start) / 3), False, retstep=True)
    log_converged = -math.inf  # the integral over the panels that need no more bisection
    for _ in range(50):
        log_values = compute_log_integrand(left[:, None] + step * _NODES)
        log_max = max(float(log_values.max()), log_converged)
        if not math.isfinite(log_max) or np.isnan(log_values).any() or len(left) > MAX_PANEL_COUNT:
            return math.nan
        values = np.exp(log_values - log_max)
        integrals = step / 2 * (values[:, :7] + values[:, 6:]) @ _WEIGHTS
        errors = np.abs(integrals - step * values[:, ::2] @ _WEIGHTS)
        total = integrals.sum() + math.exp(log_converged - log_max)
        result = log_max + math.log(total)
        tolerance = TOLERANCE * max(1, abs(result))
        needs_bisection = errors > tolerance * total / 10
        if not needs_bisection.any():
            # A non-negligible integrand at a limit of u means that the range of u omits mass.
            limits = np.array([start, stop] if stop == MAX_LOG_ARGUMENT else [start])
            log_omitted = float(special.logsumexp(compute_log_integrand(limits))) - result
            return result if log_omitted < math.log(tolerance / 10) else math.nan
        converged = integrals[~needs_bisection].sum() + math.exp(log_converged - log_max)
        log_converged = log_max + math.log(converged) if converged > 0 else -math.inf
        step /= 2
        left = np.concatenate([left[needs_bisection], left[needs_bisection] + step])
    return math.nan
