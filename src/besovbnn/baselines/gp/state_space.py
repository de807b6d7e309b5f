"""The `Solver` for d = 1, whose time and memory are linear in n."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from besovbnn.baselines.gp import kalman
from besovbnn.baselines.gp.solver import MaternKernel
from besovbnn.numerics.arrays import Array, IntArray

DIFFERENCE_STEP = 1e-5  # in a log hyperparameter


class Sites(NamedTuple):
    """The distinct values among the data and some points, in order, in units of the amplitude."""

    gaps: Array
    weights: Array
    y: Array  # the mean response, or 0 where there is none
    filter: kalman.Filter
    point_indices: IntArray


def _get_order(kernel: MaternKernel) -> int:
    return round(kernel.nu + 0.5)


def _compute_gaps(kernel: MaternKernel, x: Array) -> Array:
    return np.diff(x, prepend=-np.inf) * (math.sqrt(2 * kernel.nu) / kernel.length_scale[0])


class StateSpaceSolver:
    """Kalman smoothing of `y` at `x`, of shape (n, 1)."""

    def __init__(self, x: Array, y: Array, noise_sd: float) -> None:
        order = np.argsort(x[:, 0], kind="stable")
        self.x, self.y, self.noise_sd = x[order, 0], y[order], noise_sd

    def compute_log_evidence(self, kernel: MaternKernel) -> float:
        n, amplitude = len(self.y), kernel.amplitude
        weights = np.full(n, (amplitude / self.noise_sd) ** 2)
        gaps = _compute_gaps(kernel, self.x)
        result = kalman.run_covariance_filter(gaps, weights, _get_order(kernel))
        squares = kalman.compute_innovations(result, self.y / amplitude) ** 2 * result.precisions
        normaliser = n * (math.log(amplitude) + math.log(2 * math.pi) / 2)
        return float(np.sum(np.log(result.precisions) - squares) / 2 - normaliser)

    def compute_log_evidence_and_gradient(self, kernel: MaternKernel) -> tuple[float, Array]:
        value, factor = self.compute_log_evidence(kernel), math.exp(DIFFERENCE_STEP)
        shifted_kernels = (
            kernel._replace(amplitude=factor * kernel.amplitude),
            kernel._replace(length_scale=factor * kernel.length_scale),
        )
        shifted_values = np.array(list(map(self.compute_log_evidence, shifted_kernels)))
        return value, (shifted_values - value) / DIFFERENCE_STEP

    def _build_sites(self, kernel: MaternKernel, points: Array) -> Sites:
        x, indices = np.unique(np.append(self.x, points), return_inverse=True)
        data_indices, point_indices = np.split(indices, [len(self.x)])
        counts = np.bincount(data_indices, minlength=len(x))
        y = np.bincount(data_indices, self.y, len(x)) / np.maximum(counts, 1) / kernel.amplitude
        gaps = _compute_gaps(kernel, x)
        weights: Array = counts.astype(float) * (kernel.amplitude / self.noise_sd) ** 2
        result = kalman.run_covariance_filter(gaps, weights, _get_order(kernel))
        return Sites(gaps, weights, y, result, point_indices)

    def compute_mean(self, kernel: MaternKernel, points: Array) -> Array:
        sites = self._build_sites(kernel, points)
        mean = kalman.compute_smoothed_mean(sites.filter, sites.y)
        return kernel.amplitude * mean[sites.point_indices]

    def compute_variance(self, kernel: MaternKernel, points: Array) -> Array:
        """Smooth in both directions, and take at each site the one that predicts f better.

        The smoother subtracts from the predicted variance, so it loses digits where that is large.
        """
        sites = self._build_sites(kernel, points)
        forward, gaps = sites.filter, np.append(np.inf, sites.gaps[:0:-1])
        backward = kalman.run_covariance_filter(
            gaps, sites.weights[::-1].copy(), _get_order(kernel)
        )
        variance = np.where(
            forward.covariances[:, -1] <= backward.covariances[::-1, -1],
            kalman.compute_smoothed_variance(forward),
            kalman.compute_smoothed_variance(backward)[::-1],
        )
        return kernel.amplitude**2 * variance[sites.point_indices]

    def iterate_draws(self, kernel: MaternKernel, points: Array, rng: Generator) -> Iterator[Array]:
        """Add to a prior draw the smoothed difference between y and data simulated from it."""
        sites = self._build_sites(kernel, points)
        factors = kalman.compute_noise_factors(sites.gaps, _get_order(kernel))
        noise_sds = np.where(sites.weights > 0, sites.weights, np.inf) ** -0.5
        while True:
            normals = rng.standard_normal((len(noise_sds), kalman.STATE_SIZE))
            prior_draw = kalman.simulate_prior(sites.filter.transitions, factors, normals)
            residuals = sites.y - prior_draw - noise_sds * rng.standard_normal(len(noise_sds))
            draw = prior_draw + kalman.compute_smoothed_mean(sites.filter, residuals)
            yield kernel.amplitude * draw[sites.point_indices]
