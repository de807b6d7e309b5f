"""The state that all methods for fully connected networks share: a position and a noise level."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from besovbnn.likelihood.dense.density import LogDensity, compute_log_density, compute_squared_error
from besovbnn.likelihood.dense.latent import compute_log_prior
from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.priors.noise import NoisePrior

POWER_ITERATIONS = 12


@dataclass(eq=False)
class DenseChain:
    """A position, of shape (parameter,), under a log-density.

    `noise_prior` is None if the noise precision is known. `block_ends` has the end index of each
    block of coordinates that the Gibbs sampler updates together; by default a block is one.
    `device_kernels` maps each compiled CPU function to its counterpart on a GPU, if one is used.
    """

    rng: Generator
    density: LogDensity
    position: Array
    noise_prior: NoisePrior | None = None
    block_ends: IntArray | None = None
    device_kernels: Mapping[Callable[..., Any], Callable[..., Awaitable[Any]]] | None = None
    evaluation_count: int = 0  # of the likelihood or its gradient

    constant_attributes = ("density", "noise_prior", "block_ends", "device_kernels")
    state_properties = ("precision", "row_order")  # the mutable parts of `density`

    def __post_init__(self) -> None:
        self._cached_position, self._cached_squared_error = np.empty(0), math.nan

    @property
    def precision(self) -> float:
        """1 / noise_sd^2."""
        return float(self.density.precision[0])

    @precision.setter
    def precision(self, value: float) -> None:
        self.density.precision[0] = value

    @property
    def row_order(self) -> np.ndarray:
        """The permutation of the rows from which minibatches are drawn."""
        return self.density.row_order

    @row_order.setter
    def row_order(self, value: np.ndarray) -> None:
        self.density.row_order[:] = value

    @property
    def row_count(self) -> int:
        """n, the size of the sample."""
        return len(self.density.data.y)

    @property
    def gradient_noise(self) -> float:
        """The covariance of a minibatch gradient, as a multiple of the Fisher information."""
        return self.row_count / len(self.density.batch.y) - 1

    async def call[T](self, kernel: Callable[..., T], *arguments: Any) -> T:
        """Run the compiled function `kernel`, or its counterpart on the GPU."""
        if self.device_kernels is None:
            return kernel(*arguments)
        return await self.device_kernels[kernel](*arguments)

    async def compute_squared_error(self, position: Array) -> float:
        """Sum the squared residuals over all rows. The last result is cached."""
        if position.tobytes() != self._cached_position.tobytes():
            self.evaluation_count += 1
            arguments = self.density, self.density.data, position, False
            error = await self.call(compute_squared_error, *arguments)
            self._cached_position, self._cached_squared_error = position.copy(), error
        return self._cached_squared_error

    async def compute_log_density(self) -> float:
        """Compute the log-density at `position`, up to a constant and without its gradient."""
        gradient = np.empty_like(self.position)
        log_prior = compute_log_prior(self.density.prior, self.position, gradient)
        return log_prior - self.precision * await self.compute_squared_error(self.position) / 2

    def update_precision(self, squared_error: float) -> float:
        """Draw an unknown precision from its conditional distribution. Returns the precision."""
        if self.noise_prior:
            self.precision = self.noise_prior.draw_precision(
                self.rng, squared_error, self.row_count
            )
        return self.precision

    async def estimate_curvature(self, scale: Array) -> float:
        """Estimate the largest eigenvalue of the Hessian of -log density by position / `scale`.

        This is power iteration on finite differences of the gradient. They span about one posterior
        sd, so that a ReLU's breakpoint contributes the curvature that a sampler's step meets.
        """
        gradient, shifted_gradient = np.empty_like(scale), np.empty_like(scale)
        log_density = await self.call(compute_log_density, self.density, self.position, gradient)
        if not math.isfinite(log_density):
            raise ValueError("the log-density is not finite at the start: rescale the data")
        direction, eigenvalue, distance = self.rng.standard_normal(len(scale)), 1.0, 1e-3
        for _ in range(POWER_ITERATIONS):
            direction /= np.linalg.norm(direction)
            shifted_position = self.position + distance * scale * direction
            await self.call(compute_log_density, self.density, shifted_position, shifted_gradient)
            product = scale * (gradient - shifted_gradient) / distance
            if 0 < (norm := float(np.linalg.norm(product))) < math.inf:
                direction, eigenvalue, distance = product, norm, min(norm**-0.5, 10 * distance)
            else:
                distance *= 10 if norm == 0 else 0.1
        self.evaluation_count += POWER_ITERATIONS + 1
        return eigenvalue
