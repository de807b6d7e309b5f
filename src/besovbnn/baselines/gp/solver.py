"""The hyperparameters of a Gaussian process, and the interface of its two algorithms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from numpy.random import Generator

from besovbnn.numerics.arrays import Array


class MaternKernel(NamedTuple):
    """A Matern covariance: its order `nu`, the prior sd of f, and one length scale per axis."""

    nu: float
    amplitude: float
    length_scale: Array


class Solver(Protocol):
    """Exact inference for one data set and noise sd. `points` has shape (point, d)."""

    def compute_log_evidence(self, kernel: MaternKernel) -> float:
        """Compute the log marginal likelihood."""

    def compute_log_evidence_and_gradient(self, kernel: MaternKernel) -> tuple[float, Array]:
        """Also compute its gradient in the log amplitude and the log length scales."""

    def compute_mean(self, kernel: MaternKernel, points: Array) -> Array:
        """Compute the posterior mean of f."""

    def compute_variance(self, kernel: MaternKernel, points: Array) -> Array:
        """Compute the posterior variance of f."""

    def iterate_draws(self, kernel: MaternKernel, points: Array, rng: Generator) -> Iterator[Array]:
        """Yield independent joint posterior draws of f at `points`, without end."""
