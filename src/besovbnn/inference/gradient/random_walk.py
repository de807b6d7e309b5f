"""Random-walk Metropolis, on all the coordinates at once and within Gibbs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import linalg

from besovbnn.inference.gradient.adaptation import AdaptiveSampler
from besovbnn.inference.gradient.config import TARGET_ACCEPTANCE
from besovbnn.inference.gradient.sampler import DenseSampler, TransitionInfo
from besovbnn.likelihood.dense.density import LogDensity, compute_squared_error
from besovbnn.likelihood.dense.latent import compute_log_prior
from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.numerics.jit import jit
from besovbnn.numerics.vectors import copy_vector


@jit
def run_sweeps(
    rng: Generator,
    density: LogDensity,
    position: Array,
    proposal_sd: Array,
    block_ends: IntArray,
    sweep_count: int,
) -> Array:
    """Update each block of `position` in turn, in place. Returns the blocks' acceptance rates."""
    acceptance, proposal = np.zeros(len(block_ends)), position.copy()
    scratch = np.empty(len(position))
    error = compute_squared_error(density, density.data, position, False)
    for _ in range(sweep_count):
        for block in range(len(block_ends)):
            start, end = block_ends[block - 1] if block else 0, block_ends[block]
            for i in range(start, end):
                proposal[i] += proposal_sd[i] * rng.standard_normal()
            old, new = position[start:end], proposal[start:end]
            new_error = compute_squared_error(density, density.data, proposal, False)
            log_ratio = compute_log_prior(density.prior, new, scratch)
            log_ratio -= compute_log_prior(density.prior, old, scratch)
            if rng.random() < math.exp(log_ratio + density.precision[0] * (error - new_error) / 2):
                error = new_error
                acceptance[block] += 1 / sweep_count
                copy_vector(new, old)
            else:
                copy_vector(old, new)
    return acceptance


@jit
def compute_shifted_gradients(density: LogDensity, position: Array, start: int) -> Array:
    """Compute minus half the gradient of the squared error by position[start:].

    Row k has it with position[start + k] increased by 1, and the last row at `position` itself.
    """
    shifted, size = position.copy(), len(position) - start
    gradients = np.empty((size + 1, size))
    for k in range(size + 1):
        copy_vector(position, shifted)
        if k < size:
            shifted[start + k] += 1.0
        compute_squared_error(density, density.data, shifted, True)
        copy_vector(density.output_buffer[1 + start :], gradients[k])
    return gradients


class Metropolis(AdaptiveSampler):
    """A transition is `step_count` proposals, each of which moves every coordinate."""

    default_target_acceptance = TARGET_ACCEPTANCE["metropolis"]

    async def run_transition(self) -> TransitionInfo:
        chain, one_block = self.chain, np.array([len(self.scale)])
        arguments = chain.rng, chain.density, chain.position, self.step_size * self.scale
        (acceptance,) = await chain.call(run_sweeps, *arguments, one_block, self.step_count)
        return TransitionInfo(acceptance, self.step_count + 1, False)


class Gibbs(DenseSampler):
    """Metropolis on each of the chain's blocks, then a conjugate draw of the other coordinates.

    The squared error must be quadratic in those, as it is in a network's output layer.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        ends = self.chain.block_ends
        self.block_ends = np.arange(1, len(self.scale) + 1) if ends is None else ends
        self.block_sizes = np.diff(self.block_ends, prepend=0)
        self.conjugate_start = int(self.block_sizes.sum())
        self.block_acceptance = np.zeros(len(self.block_ends))

    async def run_transition(self) -> TransitionInfo:
        chain, proposal_sd = self.chain, self.step_size * self.scale
        sweep_cost = len(self.block_ends) + len(proposal_sd) - self.conjugate_start + 2
        sweep_count = max(self.step_count // sweep_cost, 1)
        self.block_acceptance = np.zeros(len(self.block_ends))
        for _ in range(sweep_count):
            arguments = chain.rng, chain.density, chain.position, proposal_sd, self.block_ends
            self.block_acceptance += await chain.call(run_sweeps, *arguments, 1)
            if self.conjugate_start < len(proposal_sd):
                await self._draw_conjugate_weights()
        self.block_acceptance /= sweep_count
        acceptance = self.block_acceptance.mean() if self.conjugate_start else math.nan
        return TransitionInfo(acceptance, sweep_count * sweep_cost, False)

    async def _draw_conjugate_weights(self) -> None:
        """Draw from the Gaussian conditional, whose Hessian comes from differences of gradients."""
        chain, start = self.chain, self.conjugate_start
        weights = chain.position[start:]
        gradients = chain.precision * await chain.call(
            compute_shifted_gradients, chain.density, chain.position, start
        )
        prior_precisions = chain.density.prior.draw_precisions(chain.rng, weights)
        hessian = gradients[-1] - gradients[:-1]
        jitter = 1e-12 * np.abs(hessian.diagonal())  # covers rounding where units are collinear
        cholesky = np.linalg.cholesky(hessian + np.diag(prior_precisions + jitter))
        noise = cholesky @ chain.rng.standard_normal(len(weights))
        perturbed_gradient = gradients[-1] - prior_precisions * weights + noise
        weights += linalg.cho_solve((cholesky, True), perturbed_gradient, check_finite=False)

    async def adapt(self, iteration: int, acceptance: float) -> None:
        target = 0.234 + 0.206 / self.block_sizes  # the optimum falls from 0.44 as a block grows
        log_factor = 2 * (self.block_acceptance - target) / math.sqrt(1 + iteration / 10)
        self.scale[: self.conjugate_start] *= np.repeat(np.exp(log_factor), self.block_sizes)
