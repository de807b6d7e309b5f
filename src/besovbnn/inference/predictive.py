"""The posterior predictive distribution of y, and its scores."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize.elementwise import find_root
from scipy.special import erf, logsumexp, ndtr, ndtri

from besovbnn.likelihood.gaussian import compute_log_likelihood
from besovbnn.numerics.arrays import Array
from besovbnn.validation import validate_finite, validate_integer, validate_probability

CRPS_PAIRS_PER_DRAW = (4, 32)  # the minimum and the maximum
CRPS_TOTAL_PAIRS = 2**24  # over all draws and points, within those limits


@dataclass(frozen=True, eq=False)
class Predictive:
    """At each point, the equal mixture over draws k of N(f[k], noise_sd[k]^2).

    Unless stated otherwise, results have shape (point,). An argument `y` has one value per point,
    or is a scalar. `level` and `probability` lie strictly between 0 and 1. Any other value raises
    ValueError.

    Parameters
    ----------
    f : array of shape (draw, point)
    noise_sd : array of shape (draw, 1)
    """

    f: Array
    noise_sd: Array

    @property
    def mean(self) -> Array:
        """The posterior mean of f, and so of y."""
        return self.f.mean(axis=0)

    @property
    def epistemic_sd(self) -> Array:
        """The posterior sd of f."""
        return self.f.std(axis=0)

    @property
    def aleatoric_sd(self) -> Array:
        """The square root of the posterior mean of the noise variance."""
        return np.full(self.f.shape[1], np.sqrt(np.mean(self.noise_sd**2)))

    @property
    def sd(self) -> Array:
        """The predictive sd. Its square is the sum of the epistemic and aleatoric variances."""
        return np.hypot(self.epistemic_sd, self.aleatoric_sd)

    def sample(self, seed: int = 0) -> Array:
        """Draw one y for each draw of f. The result has shape (draw, point)."""
        rng = np.random.default_rng(validate_integer("seed", seed, 0))
        return rng.normal(self.f, self.noise_sd)

    def _compute_residuals(self, y: ArrayLike) -> Array:
        y, count = validate_finite("y", y), self.f.shape[1]
        if y.shape not in [(), (count,), (count, 1)]:
            raise ValueError(f"y must have one value for each of {count} points, not {y.shape}")
        return y.ravel() - self.f

    def cdf(self, y: ArrayLike) -> Array:
        """Compute the probability of a value at most `y`."""
        return ndtr(self._compute_residuals(y) / self.noise_sd).mean(axis=0)

    def compute_draw_log_densities(self, y: ArrayLike) -> Array:
        """Compute the log-density of `y` under each draw. The result has shape (draw, point)."""
        standardised = self._compute_residuals(y) / self.noise_sd
        return compute_log_likelihood(standardised**2, 1.0) - np.log(self.noise_sd)

    def log_density(self, y: ArrayLike) -> Array:
        """Compute the log of the mixture's density at `y`."""
        return logsumexp(self.compute_draw_log_densities(y), axis=0) - math.log(len(self.f))

    def quantile(self, probability: float) -> Array:
        """Compute the mixture's quantile at `probability`."""
        z = ndtri(validate_probability("probability", probability))
        component_quantiles = self.f + self.noise_sd * z  # they bracket the mixture's
        low, scale = component_quantiles.min(axis=0), self.noise_sd.min()

        def compute_cdf_error(offset: Array, point: NDArray[np.intp]) -> Array:
            residuals = low[point] - self.f[:, point] + offset * scale
            return ndtr(residuals / self.noise_sd).mean(axis=0) - probability

        bracket = np.full(len(low), -0.01), (component_quantiles.max(axis=0) - low) / scale + 0.01
        points = np.arange(len(low))
        root = find_root(compute_cdf_error, bracket, args=(points,), tolerances={"xatol": 1e-8})
        return low + root.x * scale

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Compute the lower and upper ends of the central predictive interval for y."""
        low, high = map(self.quantile, _compute_tail_probabilities(level))
        return low, high

    def credible_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Compute the lower and upper ends of the central credible interval for f."""
        low, high = np.quantile(self.f, _compute_tail_probabilities(level), axis=0)
        return low, high

    def coverage(self, y: ArrayLike, level: float = 0.95) -> float:
        """Compute the fraction of the values `y` that lie in their `interval`."""
        (low, high), probabilities = _compute_tail_probabilities(level), self.cdf(y)
        return float(np.mean((low <= probabilities) & (probabilities <= high)))

    def log_score(self, y: ArrayLike) -> float:
        """Average `log_density` over the points. Higher is better."""
        return float(self.log_density(y).mean())

    def crps(self, y: ArrayLike) -> float:
        """Average the continuous ranked probability score over the points. Lower is better.

        The score is E|Y - y| - E|Y - Y'| / 2. The second term is estimated by pairing each draw
        with itself and with a few evenly spaced others, which keeps the cost linear in the draws.
        """
        f, sd, count = self.f, self.noise_sd, len(self.f)
        pair_count = np.clip(CRPS_TOTAL_PAIRS // f.size, *CRPS_PAIRS_PER_DRAW)
        shifts = np.linspace(0, count, min(count, pair_count + 1), endpoint=False).astype(int)
        diagonal, *others = (
            _compute_mean_absolute(f - np.roll(f, shift, axis=0), np.hypot(sd, np.roll(sd, shift)))
            for shift in shifts
        )
        mean_difference = (diagonal + (count - 1) * sum(others) / max(len(others), 1)) / count
        return _compute_mean_absolute(self._compute_residuals(y), sd) - mean_difference / 2


def _compute_mean_absolute(mean: Array, sd: Array) -> float:
    """Compute E|N(mean, sd^2)|, averaged over the entries."""
    z = mean / (sd * math.sqrt(2))
    return float(np.mean(mean * erf(z) + sd * math.sqrt(2 / math.pi) * np.exp(-z * z)))


def _compute_tail_probabilities(level: float) -> tuple[float, float]:
    return (1 - validate_probability("level", level)) / 2, (1 + level) / 2
