"""The `Solver` for any d, whose time is cubic and whose memory is quadratic in n."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.spatial.distance import cdist

from besovbnn.baselines.gp.solver import MaternKernel
from besovbnn.numerics.arrays import Array
from besovbnn.validation import validate_integer

BLOCK_SIZE = 2048  # points predicted at once
MAX_JOINT_POINTS = 8192
DRAW_BATCH_SIZE = 100
# The correlation at the scaled distance r is exp(-r) times a polynomial, highest power first.
POLYNOMIALS = {0.5: [1.0], 1.5: [1.0, 1.0], 2.5: [1 / 3, 1.0, 1.0]}


def _scale_points(kernel: MaternKernel, points: Array) -> Array:
    return points * (math.sqrt(2 * kernel.nu) / kernel.length_scale)


def _compute_covariance(kernel: MaternKernel, first: Array, second: Array) -> Array:
    distance = cdist(_scale_points(kernel, first), _scale_points(kernel, second))
    return kernel.amplitude**2 * np.exp(-distance) * np.polyval(POLYNOMIALS[kernel.nu], distance)


def _split_points(points: Array) -> list[Array]:
    return np.array_split(points, len(points) // BLOCK_SIZE + 1)


class CholeskySolver:
    """Inference for `y` at `x`, of shape (n, d), by factorising the covariance of `y`."""

    def __init__(self, x: Array, y: Array, noise_sd: float) -> None:
        self.x, self.y, self.noise_sd = x, y, noise_sd

    def _factorise(self, kernel: MaternKernel) -> tuple[Array, Array]:
        """Return the lower Cholesky factor of the covariance of y, and its inverse times y."""
        covariance = _compute_covariance(kernel, self.x, self.x)
        covariance[np.diag_indices(len(self.y))] += self.noise_sd**2
        factor = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        return factor, cho_solve((factor, True), self.y, check_finite=False)

    def _evaluate_log_evidence(self, factor: Array, coefficients: Array) -> float:
        normaliser = np.log(np.diag(factor)).sum() + len(self.y) * math.log(2 * math.pi) / 2
        return float(-self.y @ coefficients / 2 - normaliser)

    def compute_log_evidence(self, kernel: MaternKernel) -> float:
        return self._evaluate_log_evidence(*self._factorise(kernel))

    def compute_log_evidence_and_gradient(self, kernel: MaternKernel) -> tuple[float, Array]:
        """Use that the derivative is tr(W dK)/2, where W = c c' - K^-1 and c = K^-1 y."""
        factor, coefficients = self._factorise(kernel)
        value = self._evaluate_log_evidence(factor, coefficients)
        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        weights = np.outer(coefficients, coefficients) - inverse - np.tril(inverse, -1).T
        by_amplitude = self.y @ coefficients - len(self.y) - self.noise_sd**2 * np.trace(weights)

        # dK / d log(length scale j) is -(dK/dr) / r times the squared scaled difference on axis j.
        scaled = _scale_points(kernel, self.x - self.x.mean(axis=0))
        distance, polynomial = cdist(scaled, scaled), POLYNOMIALS[kernel.nu]
        slope_polynomial = np.polysub(polynomial, np.polyder(polynomial))
        weights *= np.exp(-distance) * np.polyval(slope_polynomial, distance)
        weights /= np.where(distance > 0, distance, np.inf)
        by_length = weights.sum(axis=0) @ scaled**2 - np.sum(scaled * (weights @ scaled), axis=0)
        return value, np.append(by_amplitude, kernel.amplitude**2 * by_length)

    def compute_mean(self, kernel: MaternKernel, points: Array) -> Array:
        coefficients = self._factorise(kernel)[1]
        blocks = (_compute_covariance(kernel, block, self.x) for block in _split_points(points))
        return np.concatenate([covariance @ coefficients for covariance in blocks])

    def compute_variance(self, kernel: MaternKernel, points: Array) -> Array:
        factor = self._factorise(kernel)[0]
        blocks = (_compute_covariance(kernel, self.x, block) for block in _split_points(points))
        whitened = (solve_triangular(factor, covariance, lower=True) for covariance in blocks)
        return kernel.amplitude**2 - np.concatenate([np.sum(v**2, axis=0) for v in whitened])

    def iterate_draws(self, kernel: MaternKernel, points: Array, rng: Generator) -> Iterator[Array]:
        """Factorise the posterior covariance with pivoting, since it is often singular."""
        validate_integer("the number of points of a draw", len(points), 0, MAX_JOINT_POINTS)
        factor, coefficients = self._factorise(kernel)
        cross = _compute_covariance(kernel, self.x, points)
        mean, whitened = coefficients @ cross, solve_triangular(factor, cross, lower=True)
        covariance = _compute_covariance(kernel, points, points) - whitened.T @ whitened
        root, pivots, rank, _ = lapack.dpstrf(covariance, lower=True, overwrite_a=True)
        root = np.tril(root)[np.argsort(pivots), :rank]
        while True:
            yield from mean + rng.standard_normal((DRAW_BATCH_SIZE, rank)) @ root.T
