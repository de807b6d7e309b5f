"""Nadaraya-Watson and local linear regression with a Gaussian product kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize, minimize_scalar

from besovbnn.baselines.smoother import GRID_SETTINGS, KernelSmoother
from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.theory.spaces import MAX_DIM
from besovbnn.validation import (
    validate_choice,
    validate_data,
    validate_finite,
    validate_integer,
    validate_points,
)

# For d > 3 there is no binning and each fit costs O(n), so the search scores a subset of rows.
MAX_SCORED_ROWS = 1024
# The number of kernel evaluations that takes about one second.
MAX_EXACT_COST = 6e7
# Bandwidths stay within this factor of the data's range, so that their squares are finite.
MAX_RANGE_RATIO = 1e100


def get_max_row_count(dim: int) -> int:
    """Return the largest n that `kernel_regression` accepts in `dim` dimensions."""
    return {1: 2**22, 2: 2**21, 3: 2**17}.get(dim, 2**14)


@dataclass(frozen=True, eq=False)
class KernelFit:
    """The estimate that `kernel_regression` returns.

    Attributes
    ----------
    bandwidth : ndarray, shape (d,)
        The kernel's standard deviations, in the units of x.
    score : float
        The mean squared error that the bandwidth search minimised, or NaN for a given bandwidth.
    """

    bandwidth: Array
    score: float
    smoother: KernelSmoother = field(repr=False)

    def predict(self, x_new: ArrayLike) -> Array:
        """Evaluate the estimate.

        Parameters
        ----------
        x_new : array_like, shape (m,) or (m, d)

        Returns
        -------
        ndarray, shape (m,)

        Raises
        ------
        ValueError
            If `x_new` is not finite, does not have d columns, or is extremely far from x.
        """
        points = validate_points("x_new", x_new, self.smoother.dim)
        if (np.abs(points - self.smoother.origin) > 1e50 * self.smoother.span).any():
            raise ValueError("x_new lies more than 1e50 times the range of x away from the data")
        return self.smoother.predict(points, self.bandwidth, MAX_EXACT_COST)


def kernel_regression(
    x: ArrayLike,
    y: ArrayLike,
    degree: int = 1,
    bandwidth: str | ArrayLike = "cv",
    *,
    truth: ArrayLike | None = None,
) -> KernelFit:
    """Fit a local constant or local linear regression with a Gaussian product kernel.

    Parameters
    ----------
    x : array_like, shape (n,) or (n, d)
        Design points, in any units.
    y : array_like, shape (n,) or (n, 1)
        Responses.
    degree : {0, 1}
        0 for Nadaraya-Watson, 1 for local linear regression.
    bandwidth : {"cv", "oracle"}, float, or array_like of shape (d,)
        The kernel's standard deviations. "cv" minimises the leave-one-out squared error, and
        "oracle" the squared distance to `truth`.
    truth : array_like, shape (n,), optional
        The true regression function at x. Given if and only if `bandwidth` is "oracle".

    Returns
    -------
    KernelFit

    Raises
    ------
    ValueError
        If an argument is invalid, or n exceeds the limit for d dimensions.
    """
    x, y = validate_data(x, y)
    dim = validate_integer("the number of columns of x", x.shape[1], 1, MAX_DIM)
    validate_integer(f"n for kernel regression in d = {dim}", len(x), 2, get_max_row_count(dim))
    degree = validate_integer("degree", degree, 0, 1)
    rule = None
    if isinstance(bandwidth, str):
        rule = validate_choice("bandwidth", bandwidth, ["cv", "oracle"])
    if (rule == "oracle") != (truth is not None):
        raise ValueError('truth must be given with bandwidth="oracle", and only then')
    if rule is None:
        widths = validate_finite("bandwidth", bandwidth)
        if widths.shape not in [(), (1,), (dim,)] or (widths <= 0).any():
            raise ValueError(f"bandwidth must be one positive number or {dim}, not {bandwidth!r}")
        smoother = KernelSmoother(x, y, degree)
        if (np.abs(np.log(widths) - np.log(smoother.span)) > math.log(MAX_RANGE_RATIO)).any():
            raise ValueError(f"bandwidth must be within a factor {MAX_RANGE_RATIO:g} of x's range")
        return KernelFit(widths * np.ones(dim), math.nan, smoother)

    responses = y if truth is None else validate_finite("truth", truth)
    if responses.shape not in [(len(x),), (len(x), 1)]:
        raise ValueError(f"truth must have shape ({len(x)},) like y, not {responses.shape}")
    smoother = KernelSmoother(x, y, degree)
    subset: slice | IntArray = slice(None)
    if dim not in GRID_SETTINGS:
        subset = np.linspace(0, len(x) - 1, min(len(x), MAX_SCORED_ROWS), dtype=int)
    responses = responses.ravel()[smoother.row_order[subset]]

    def compute_error(log_bandwidth: Array | float) -> float:
        widths = np.exp(log_bandwidth) * smoother.span
        fits = smoother.compute_fitted_values(widths, subset, leave_out=rule == "cv")
        return float(np.mean((fits - responses) ** 2))

    log_bandwidth, min_error = _optimise_bandwidth(compute_error, smoother, len(responses))
    return KernelFit(np.exp(log_bandwidth) * smoother.span, min_error, smoother)


def _optimise_bandwidth(
    compute_error: Callable[[Array | float], float], smoother: KernelSmoother, point_count: int
) -> tuple[Array | float, float]:
    """Return the minimiser and minimum of `compute_error` over log(bandwidth / range of x).

    The error often has several local minima, so a common bandwidth is first scanned on a grid.
    For d = 1 the three best minima are then refined. For d > 1 the best one starts a local search
    over all coordinates. `point_count` is the number of fits in each call of `compute_error`.
    """
    n, dim = smoother.x.shape
    log_min = math.log(0.2 * (smoother.robust_span / smoother.span).min() / n ** (1 / dim))
    log_step = math.log(2) / (1 if n > 2**15 or dim > 1 else 2 if n > 2**10 else 6)
    grid = [math.log(1e4), math.log(8), *np.arange(math.log(2), log_min - log_step, -log_step)]
    errors: list[float] = []
    for log_bandwidth in grid:
        is_past_minimum = bool(errors) and errors[-1] > min(errors)
        cost = min(smoother.estimate_costs(math.exp(log_bandwidth) * smoother.span, point_count))
        # Small bandwidths are slow on large samples, so stop once the error increases.
        if is_past_minimum and cost > MAX_EXACT_COST / 5 and log_bandwidth < math.log(0.05):
            break
        errors.append(compute_error(log_bandwidth))

    padded = np.pad(errors, 1, constant_values=np.inf)
    minima = [i for i in np.argsort(errors) if errors[i] <= min(padded[i], padded[i + 2])]
    optimum, min_error = grid[minima[0]], errors[minima[0]]
    if dim > 1:
        if min_error == 0:
            return optimum, min_error
        result = minimize(
            lambda log_bandwidth: compute_error(log_bandwidth) / min_error,
            np.full(dim, min(optimum, 0.0)),
            method="COBYQA",
            bounds=[(log_min - dim * math.log(n) / 2, grid[0])] * dim,
            options={
                "initial_tr_radius": 0.4,
                "final_tr_radius": 1e-3 if n * dim <= 2**13 else 0.03,
                "maxfev": 30 * dim,
            },
        )
        return (result.x, float(result.fun * min_error)) if result.fun < 1 else (optimum, min_error)
    for i in minima[:3]:
        if errors[i] <= 1.05 * min_error:
            bounds = grid[min(i + 1, len(errors) - 1)], grid[max(i - 1, 0)]
            tolerance = 1e-5 if n <= 2**15 else 5e-3
            result = minimize_scalar(compute_error, bounds=bounds, options={"xatol": tolerance})
            if result.fun < min_error:
                optimum, min_error = result.x, float(result.fun)
    return optimum, min_error
