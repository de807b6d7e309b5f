"""Stochastic-gradient MCMC. It has no Metropolis correction, so the step size biases the draws."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from besovbnn.inference.gradient.config import SGMCMC_RETUNE_INTERVAL, THERMOSTAT_GAIN
from besovbnn.inference.gradient.sampler import DenseSampler, TransitionInfo
from besovbnn.likelihood.dense.density import LogDensity, add_likelihood_gradient, draw_batch
from besovbnn.likelihood.dense.latent import compute_log_prior
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit_no_alloc, jit_reassociate


@jit_no_alloc
def estimate_gradient(
    rng: Generator, density: LogDensity, position: Array, gradient: Array
) -> float:
    """Fill `gradient` with an unbiased estimate from a new minibatch.

    Returns the corresponding estimate of the squared error.
    """
    draw_batch(rng, density)
    compute_log_prior(density.prior, position, gradient)
    return add_likelihood_gradient(density, density.batch, position, gradient)


@jit_no_alloc
def integrate_overdamped(
    rng: Generator,
    density: LogDensity,
    position: Array,
    gradient: Array,
    step_size: float,
    step_count: int,
) -> None:
    """Advance `position` in place by the Euler-Maruyama scheme. `gradient` is scratch space."""
    noise_sd = math.sqrt(2 * step_size)
    for _ in range(step_count):
        estimate_gradient(rng, density, position, gradient)
        for i in range(len(position)):
            position[i] += step_size * gradient[i] + noise_sd * rng.standard_normal()


@jit_reassociate
def integrate_underdamped(
    rng: Generator,
    density: LogDensity,
    position: Array,
    momentum: Array,
    gradient: Array,
    step_size: float,
    step_count: int,
    diffusion: float,
    friction: float,
    thermostat_gain: float,
) -> float:
    """Advance `position` and `momentum` in place by the ABOBA splitting. Returns the friction.

    `diffusion` is the friction per step that balances the injected noise. The friction follows the
    kinetic temperature at the rate `thermostat_gain`.
    """
    for _ in range(step_count):
        for i in range(len(position)):
            position[i] += step_size / 2 * momentum[i]
        estimate_gradient(rng, density, position, gradient)
        decay, squared_norm = math.exp(-friction), 0.0
        variance_factor = -math.expm1(-2 * friction) / friction if friction else 2.0
        noise_sd = math.sqrt(diffusion * variance_factor)
        for i in range(len(position)):
            impulse = step_size / 2 * gradient[i]
            momentum[i] = decay * (momentum[i] + impulse) + noise_sd * rng.standard_normal()
            squared_norm += momentum[i] * momentum[i]
            momentum[i] += impulse
            position[i] += step_size / 2 * momentum[i]
        friction += thermostat_gain * (squared_norm / len(position) - 1)
    return friction


class StochasticGradientSampler(DenseSampler):
    """A transition that diverges is reverted and counted, and halves the step size."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.step_size_factor = 1.0  # 2^-(number of divergences)
        self.gradient, self.momentum = np.zeros_like(self.scale), np.zeros_like(self.scale)
        self.friction = self.config.friction

    async def initialise(self) -> None:
        await super().initialise()
        self.reset_momentum()

    def reset_momentum(self) -> None:
        """Reset the auxiliary variables, if the dynamics have any."""

    @abstractmethod
    async def integrate(self) -> None:
        """Take `step_count` steps of the dynamics."""

    async def run_transition(self) -> TransitionInfo:
        chain, initial_position = self.chain, self.chain.position.copy()
        initial_log_density = await chain.compute_log_density()
        await self.integrate()
        decrease = initial_log_density - await chain.compute_log_density()
        # From its mode to its typical set, the log-density decreases by about half the dimension.
        max_decrease = 1000 + 10 * len(initial_position) + chain.row_count
        is_divergent = not math.isfinite(decrease) or decrease > max_decrease
        if is_divergent:
            chain.position[:] = initial_position
            self.step_size_factor, self.step_size = self.step_size_factor / 2, self.step_size / 2
            self.reset_momentum()
        return TransitionInfo(math.nan, self.step_count, is_divergent)

    async def adapt(self, iteration: int, acceptance: float) -> None:
        if (iteration + 1) % SGMCMC_RETUNE_INTERVAL == 0:
            product = self.step_size * self.step_size_factor * await self.estimate_step_size()
            self.step_size = math.sqrt(product)


class Sgld(StochasticGradientSampler):
    """position += h gradient + sqrt(2 h) noise, at step size h (Welling and Teh 2011)."""

    async def estimate_step_size(self) -> float:
        """Bound the variance in the stiffest direction by 1.5 times the posterior's."""
        curvature = await self.chain.estimate_curvature(self.scale)
        return 1 / (curvature * (3 + 2 * self.chain.gradient_noise) / 2)

    async def integrate(self) -> None:
        state = self.chain.rng, self.chain.density, self.chain.position, self.gradient
        await self.chain.call(integrate_overdamped, *state, self.step_size, self.step_count)


class Sghmc(StochasticGradientSampler):
    """Hamiltonian dynamics with friction (Chen, Fox and Guestrin 2014)."""

    thermostat_gain: ClassVar[float] = 0.0  # in units of friction^2

    async def estimate_step_size(self) -> float:
        """Stay below a quarter of the stability limit, and bound the variance as SGLD does."""
        noise = self.chain.gradient_noise / self.config.friction
        return (await self.chain.estimate_curvature(self.scale) * (4 + noise)) ** -0.5

    def reset_momentum(self) -> None:
        self.momentum = self.chain.rng.standard_normal(len(self.scale))
        self.friction = self.config.friction

    async def integrate(self) -> None:
        chain, diffusion = self.chain, self.config.friction
        state = chain.rng, chain.density, chain.position, self.momentum, self.gradient
        gain = self.thermostat_gain * diffusion**2
        settings = self.step_size, self.step_count, diffusion, self.friction, gain
        self.friction = await chain.call(integrate_underdamped, *state, *settings)


class Sgnht(Sghmc):
    """SGHMC with a Nose-Hoover thermostat, which absorbs minibatch noise (Ding et al. 2014)."""

    thermostat_gain = THERMOSTAT_GAIN
