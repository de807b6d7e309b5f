"""Estimates with 95% t intervals, from the cells of one method on one target.

With one target seed, the interval is the Monte Carlo error over replicates. With several, the
estimate is the mean of the per-seed estimates and the interval comes from their spread, so it also
covers the randomness of the target.
"""

from __future__ import annotations

__lazy_modules__ = ["scipy.special", "statsmodels.regression.linear_model"]

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import nctdtr, stdtrit
from statsmodels.regression.linear_model import OLS, RegressionResults

from besovbnn.numerics.arrays import Array

TAIL_PROBABILITY = 0.025  # on each side of an interval
MAX_CROSSOVER = 1e15


class Interval(NamedTuple):
    """An estimate and its 95% confidence limits. NaN marks what the data do not determine."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Slope(NamedTuple):
    """A slope with its standard error on `dof` degrees of freedom, and a bound on its bias."""

    estimate: float
    standard_error: float
    dof: float
    max_bias: float = 0.0

    @property
    def interval(self) -> Interval:
        """The t interval, widened on each side by `max_bias`."""
        half_width = float(_compute_t_quantile(self.dof)) * self.standard_error + self.max_bias
        return Interval(self.estimate, self.estimate - half_width, self.estimate + half_width)

    def compute_power(self, distance: float) -> float:
        """Return the probability that `interval` ends before a limit `distance` from the truth.

        The estimate is taken to be normal and unbiased, with the true sd `standard_error`.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            noncentrality = np.divide(distance - self.max_bias, self.standard_error)
        # Beyond these limits the power is 0 or 1 to four decimals, and nctdtr can return NaN.
        quantile = _compute_t_quantile(self.dof)
        return float(1 - nctdtr(self.dof, np.clip(noncentrality, -3, 4 * quantile), quantile))


class MetricSamples(NamedTuple):
    """A metric's `value` in each cell, with the cell's sample size `n` and target `seed`."""

    n: Array
    seed: Array
    value: Array

    @classmethod
    def from_columns(cls, n: ArrayLike, seed: ArrayLike, value: ArrayLike) -> MetricSamples:
        """Build from three arrays of shape (cell,), dropping the cells with a non-finite value."""
        columns = np.array([n, seed, value], dtype=float)
        return cls(*columns[:, np.isfinite(columns[2])])

    def select_cells(self, indexer: ArrayLike) -> MetricSamples:
        """Return the cells that a boolean mask or an index array selects."""
        return MetricSamples(*(column[np.asarray(indexer)] for column in self))

    def split_by_seed(self) -> list[MetricSamples]:
        """Return the cells of each target seed."""
        return [self.select_cells(self.seed == seed) for seed in np.unique(self.seed)]


def _compute_t_quantile(dof: ArrayLike) -> Array:
    return stdtrit(dof, 1 - TAIL_PROBABILITY)


def _compute_limits(estimates: Array) -> Array:
    """Convert the rows (estimate, standard error, dof) to the rows (estimate, low, high)."""
    estimate, standard_error, dof = estimates
    half_width = _compute_t_quantile(dof) * standard_error
    return np.array([estimate, estimate - half_width, estimate + half_width])


def _estimate_column_means(values: Array) -> Array:
    """Return the rows (estimate, standard error, dof) for the columns of an (m, k) array."""
    count = len(values)
    if count < 2:
        return np.vstack([values, np.full((3 - count, values.shape[1]), math.nan)])
    standard_error = values.std(axis=0, ddof=1) / math.sqrt(count)
    return np.array(np.broadcast_arrays(values.mean(axis=0), standard_error, count - 1))


def _fit_line(samples: MetricSamples) -> RegressionResults:
    """Regress the mean value at each sample size on log n, giving (slope, intercept)."""
    sizes, size_index, counts = np.unique(samples.n, return_inverse=True, return_counts=True)
    means = np.bincount(size_index, samples.value) / counts
    return OLS(means, np.vander(np.log(sizes), 2), hasconst=True).fit()


def _estimate_within_seed(samples: MetricSamples, contrasts: Array) -> Array:
    """Return the result of `_estimate_contrasts` for the cells of a single target seed."""
    line = _fit_line(samples)
    _, size_index, counts = np.unique(samples.n, return_inverse=True, return_counts=True)
    # Each contrast is a weighted sum of the means. These are its variances at unit cell variance.
    unit_variances = np.square(contrasts @ line.model.pinv_wexog) / counts
    if counts.min() > 1:  # Welch-Satterthwaite, since the variance of replicates depends on n
        deviations = samples.value - line.model.endog[size_index]
        terms = unit_variances * np.bincount(size_index, np.square(deviations)) / (counts - 1)
        variance = terms.sum(axis=1)
        fractions = (terms + 1e-300) / (terms + 1e-300).sum(axis=1, keepdims=True)  # avoids 0/0
        dof = 1 / (np.square(fractions) / (counts - 1)).sum(axis=1)
    else:  # some size has no replicate, so use the residual variance about the line
        residuals = samples.value - line.fittedvalues[size_index]
        dof = len(residuals) - 2 or math.nan
        variance = residuals @ residuals / dof * unit_variances.sum(axis=1)
    return np.array(np.broadcast_arrays(contrasts @ line.params, np.sqrt(variance), dof))


def _estimate_contrasts(samples: MetricSamples, contrasts: Array) -> Array:
    """Return the rows (estimate, standard error, dof) of `contrasts` @ (slope, intercept)."""
    groups = [group for group in samples.split_by_seed() if len(set(group.n)) > 1]
    if len(groups) == 1:
        return _estimate_within_seed(groups[0], contrasts)
    parameters = np.reshape([_fit_line(group).params for group in groups], (-1, 2))
    return _estimate_column_means(parameters @ contrasts.T)


def estimate_mean(samples: MetricSamples) -> Interval:
    """Estimate the mean value of cells that have the same sample size."""
    groups = samples.split_by_seed()
    values = [group.value.mean() for group in groups] if len(groups) > 1 else samples.value
    limits = _compute_limits(_estimate_column_means(np.reshape(values, (-1, 1))))
    return Interval(*limits.ravel().tolist())


def _compute_slope_weights(samples: MetricSamples) -> Array:
    """Return the weight of each cell's value in the slope, of shape (cell,)."""
    weights, seed_count = np.zeros(len(samples.n)), 0
    for seed in np.unique(samples.seed):
        mask = samples.seed == seed
        sizes, index, counts = np.unique(samples.n[mask], return_inverse=True, return_counts=True)
        if len(sizes) > 1:
            centred = np.log(sizes) - np.log(sizes).mean()
            weights[mask] = (centred / (centred @ centred) / counts)[index]
            seed_count += 1
    return weights / max(seed_count, 1)


def fit_slope(
    samples: MetricSamples, standard_errors: Array | float = 0.0, max_biases: Array | float = 0.0
) -> Slope:
    """Fit the least-squares slope, against log n, of the mean value at each sample size.

    `standard_errors` and `max_biases` describe the sampler's error in each value. The spread of
    the values includes the former, which is therefore a lower bound on the slope's standard error
    and is not added to it. The biases are given their least favourable signs.
    """
    estimate, spread, dof = _estimate_contrasts(samples, np.array([[1.0, 0.0]])).ravel().tolist()
    weights = _compute_slope_weights(samples)
    standard_error = np.maximum(spread, np.linalg.norm(weights * standard_errors))
    return Slope(estimate, float(standard_error), dof, float(np.abs(weights * max_biases).sum()))


def estimate_slope(samples: MetricSamples) -> Interval:
    """Return the interval of `fit_slope` for values that have no sampler error."""
    return fit_slope(samples).interval


def estimate_crossover(log_ratios: MetricSamples) -> Interval:
    """Estimate the n at which the line fitted to `log_ratios` against log n falls through zero.

    The limits are Fieller's: they enclose the n at which the line is not significantly non-zero,
    and are 1 or infinity if that set is unbounded. All is NaN unless the line decreases.
    """
    grid = np.linspace(0, math.log(MAX_CROSSOVER), 4001)
    line, line_low, line_high = _compute_limits(_estimate_contrasts(log_ratios, np.vander(grid, 2)))
    if not line[-1] < line[0]:
        return Interval()
    root = grid[-1] * line[0] / (line[0] - line[-1])
    estimate = math.exp(max(root, 0.0)) if root <= grid[-1] else math.inf
    if np.isnan(line_low).any():
        return Interval(estimate)
    low = grid[line_low > 0].max(initial=0.0)
    high = grid[line_high < 0].min(initial=math.inf)
    return Interval(estimate, math.exp(low), math.exp(high))
