"""SWAG (Maddox et al. 2019): a Gaussian, diagonal plus low rank, fitted to the iterates of SGD."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from besovbnn.inference.approximate.approximation import Approximation
from besovbnn.inference.gradient.batch import ChainStage
from besovbnn.inference.gradient.config import SWAG_ITERATE_COUNT, SWAG_MOMENTUM
from besovbnn.inference.gradient.sgmcmc import estimate_gradient
from besovbnn.likelihood.dense.density import LogDensity
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit


class IterateMoments:
    """Welford's running mean and sum of squares of vectors, and the last `rank` deviations."""

    constant_attributes = ()

    def __init__(self, size: int, rank: int) -> None:
        self.rank, self.count = rank, 0
        self.mean, self.sum_of_squares = np.zeros(size), np.zeros(size)
        self.deviations: list[Array] = []

    def add_iterate(self, iterate: Array) -> None:
        """Update the moments with one more vector."""
        self.count += 1
        change = iterate - self.mean
        self.mean += change / self.count
        self.deviations = [*self.deviations, iterate - self.mean][-self.rank :]
        self.sum_of_squares += change * self.deviations[-1]

    def draw_positions(self, rng: Generator, draw_count: int) -> Array:
        """Draw with the average of the diagonal and the low-rank covariance estimates."""
        rank, sd = len(self.deviations), np.sqrt(self.sum_of_squares / self.count)
        diagonal = sd * rng.standard_normal((draw_count, len(sd)))
        low_rank = rng.standard_normal((draw_count, rank)) @ np.array(self.deviations)
        return self.mean + (diagonal + low_rank / math.sqrt(rank - 1)) / math.sqrt(2)


@jit
def run_sgd_steps(
    rng: Generator,
    density: LogDensity,
    position: Array,
    velocity: Array,
    step_size: float,
    step_count: int,
) -> None:
    gradient = np.empty(len(position))
    for _ in range(step_count):
        estimate_gradient(rng, density, position, gradient)
        for i in range(len(position)):
            velocity[i] = SWAG_MOMENTUM * velocity[i] + step_size * gradient[i]
            position[i] += velocity[i]


class Swag(Approximation):
    """Optimises, then collects the iterates of SGD with momentum at a constant step size.

    By default that is the step size at which minibatch noise gives the stiffest direction its
    posterior variance. A segment that diverges is reverted and counted, and halves the step size.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.velocity = np.zeros_like(self.chain.position)
        self.moments = IterateMoments(len(self.velocity), self.config.rank)
        self.step_size = self.max_squared_error = math.nan
        self.divergence_count = 0

    def list_fitting_stages(self) -> list[ChainStage]:
        length = max(SWAG_ITERATE_COUNT, self.config.rank)
        collection = ChainStage("collecting iterates", length, self._collect_iterate)
        return [*super().list_fitting_stages(), collection]

    async def _estimate_step_size(self) -> float:
        curvature = await self.chain.estimate_curvature(np.ones_like(self.velocity))
        return 2 * (1 - SWAG_MOMENTUM) / (curvature * max(self.chain.gradient_noise, 1))

    async def _collect_iterate(self, index: int) -> None:
        chain, position = self.chain, self.chain.position
        if index == 0:
            self.step_size = self.config.step_size or await self._estimate_step_size()
            noise_error = chain.row_count / chain.precision
            self.max_squared_error = 100 * await chain.compute_squared_error(position) + noise_error
        initial_position, count = position.copy(), math.ceil(self.step_count / SWAG_ITERATE_COUNT)
        chain.evaluation_count += count
        state = chain.rng, chain.density, position, self.velocity
        await chain.call(run_sgd_steps, *state, self.step_size, count)
        if not await chain.compute_squared_error(position) < self.max_squared_error:
            position[:], self.velocity[:] = initial_position, 0.0
            self.step_size /= 2
            self.divergence_count += 1
        self.moments.add_iterate(position)

    def draw_positions(self) -> Array:
        return self.moments.draw_positions(self.chain.rng, self.draw_count)

    def compute_statistics(self, squared_errors: Array) -> dict[str, np.ndarray]:
        """Attribute every divergence to the first draw."""
        return {"divergences": np.pad([self.divergence_count], (0, self.draw_count - 1))}
