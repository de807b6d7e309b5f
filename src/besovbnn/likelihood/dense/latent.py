"""A weight prior as a smooth density of the sampler's position, and the map to the weights.

Under Gaussian, Laplace and Student priors the position is the weight. Any other prior may have a
pole, a spike or a bounded support. There the position z has a standard logistic prior, and the
weight is the prior's quantile at the logistic distribution function of z (theory/methods.md).
"""

from __future__ import annotations

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit_reassociate
from besovbnn.theory.densities import Density
from besovbnn.theory.shapes import LaplaceShape, NormalShape, StudentShape

NORMAL, LAPLACE, STUDENT, LOGISTIC = range(4)
FAMILIES = {NormalShape: NORMAL, LaplaceShape: LAPLACE, StudentShape: STUDENT}
GRID_RESOLUTION = 512  # tabulated quantiles per unit of z
MAX_POSITION = 30  # a larger |z|, which has probability 2e-13, maps to the last quantile
POSITION_GRID = np.arange(MAX_POSITION * GRID_RESOLUTION + 1) / GRID_RESOLUTION


class LatentPrior(NamedTuple):
    """The prior distribution of each coordinate of the position."""

    family: int  # NORMAL, LAPLACE, STUDENT or LOGISTIC
    scale: float
    df: float  # the degrees of freedom of STUDENT
    log_density_at_zero: float
    quantiles: Array  # under LOGISTIC, the weight at each point of POSITION_GRID; otherwise empty

    @classmethod
    def from_density(cls, density: Density) -> Self:
        """Return the prior of the position under which each weight has the symmetric `density`."""
        (shape, log_scale, _), *other_components = density.components
        if other_components or type(shape) not in FAMILIES:
            return cls(LOGISTIC, 1.0, 0.0, math.log(0.25), _tabulate_quantiles(density))
        df, log_density = getattr(shape, "df", 0.0), float(density.log_density(0.0))
        return cls(FAMILIES[type(shape)], math.exp(log_scale), df, log_density, np.zeros(0))

    @classmethod
    def create_flat(cls) -> Self:
        """Return the improper uniform prior."""
        return cls(NORMAL, math.inf, 0.0, 0.0, np.zeros(0))

    def to_weights(self, position: Array) -> Array:
        """Map an array of positions, of any shape, to weights."""
        if self.family != LOGISTIC:
            return position
        return np.sign(position) * np.interp(np.abs(position), POSITION_GRID, self.quantiles)

    def to_position(self, weights: Array) -> Array:
        """Invert `to_weights`."""
        if self.family != LOGISTIC:
            return weights
        return np.sign(weights) * np.interp(np.abs(weights), self.quantiles, POSITION_GRID)

    def draw_precisions(self, rng: Generator, weights: Array) -> Array:
        """Draw the latent precision of each of `weights`, given its value.

        Every family but LOGISTIC is a scale mixture of normal distributions.
        """
        magnitude = np.abs(weights) / self.scale
        if self.family == LAPLACE:
            precision = rng.wald(1 / np.maximum(magnitude, 1e-6), 1.0)
        elif self.family == STUDENT:
            gamma = rng.gamma((self.df + 1) / 2, size=len(weights))
            precision = 2 * gamma / (self.df + magnitude**2)
        else:
            precision = np.ones(len(weights))
        return precision / self.scale**2


def _tabulate_quantiles(density: Density) -> Array:
    """For each z in POSITION_GRID, return the t with P(|weight| > t) = P(|logistic| > z)."""
    # Offsets from each component's log scale. They include 0, where a bounded support ends.
    offsets = np.concatenate([np.linspace(-40, 90, 2**15), np.linspace(-6, 6, 2**15 + 1)])
    log_t = np.unique([component.log_scale + offsets for component in density.components])
    log_t = log_t[log_t < 300]
    midpoints = (log_t[1:] + log_t[:-1]) / 2
    mass = 2 * np.nan_to_num(np.exp(density.log_pdf(midpoints) + midpoints)) * np.diff(log_t)
    survival = np.append(np.cumsum(mass[::-1])[::-1], 0.0)
    if not abs(survival[0] - 1) < 1e-4:
        raise ValueError(
            f"the density {density} is too heavy-tailed or too irregular to tabulate its "
            f"quantiles: its numerical integral is {survival[0]:.6g}, not 1"
        )
    end = np.count_nonzero(survival)
    probabilities = 2 * special.expit(-POSITION_GRID[1:]) * survival[0]
    return np.append(0.0, np.exp(np.interp(probabilities, survival[end::-1], log_t[end::-1])))


@jit_reassociate
def compute_weights(
    prior: LatentPrior, position: Array, weights: Array, derivatives: Array
) -> None:
    """Fill `weights` and, under LOGISTIC, their `derivatives` with respect to `position`."""
    if prior.family != LOGISTIC:
        for i in range(len(position)):
            weights[i] = position[i]
        return
    last_index = len(prior.quantiles) - 1
    for i in range(len(position)):
        grid_coordinate = abs(position[i]) * GRID_RESOLUTION
        if grid_coordinate < last_index:
            index = int(grid_coordinate)
            increment = prior.quantiles[index + 1] - prior.quantiles[index]
            magnitude = prior.quantiles[index] + (grid_coordinate - index) * increment
            derivatives[i] = increment * GRID_RESOLUTION
        else:
            magnitude, derivatives[i] = prior.quantiles[last_index], 0.0
        weights[i] = math.copysign(magnitude, position[i])


@jit_reassociate
def compute_log_prior(prior: LatentPrior, position: Array, gradient: Array) -> float:
    """Return the log prior density of `position`, and write its gradient to `gradient`."""
    total, rate = 0.0, 1.0 / prior.scale
    if prior.family == NORMAL:
        for i in range(len(position)):
            gradient[i] = -position[i] * rate * rate
            total += 0.5 * position[i] * gradient[i]
    elif prior.family == LAPLACE:
        for i in range(len(position)):
            gradient[i] = -math.copysign(rate, position[i])
            total += position[i] * gradient[i]
    elif prior.family == STUDENT:
        for i in range(len(position)):
            square = (position[i] * rate) ** 2
            gradient[i] = -(prior.df + 1) * position[i] * rate * rate / (prior.df + square)
            total -= (prior.df + 1) / 2 * math.log1p(square / prior.df)
    else:
        for i in range(len(position)):
            odds = math.exp(-abs(position[i]))
            gradient[i] = -math.copysign((1 - odds) / (1 + odds), position[i])
            total -= abs(position[i]) + 2 * math.log((1 + odds) / 2)
    return total + len(position) * prior.log_density_at_zero
