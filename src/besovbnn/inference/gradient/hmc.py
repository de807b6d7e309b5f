"""Hamiltonian Monte Carlo, with a random trajectory length and with the no-U-turn rule.

A point of phase space is an array of shape (3, parameter), with the rows named below. Momenta are
in units of `scale`, so they are standard normal and the mass matrix is diag(scale^-2).
"""

from __future__ import annotations

import math

import numpy as np
from numpy.random import Generator

from besovbnn.inference.gradient.adaptation import AdaptiveSampler
from besovbnn.inference.gradient.config import HMC_TRAJECTORY_LENGTH, TARGET_ACCEPTANCE
from besovbnn.inference.gradient.sampler import TransitionInfo
from besovbnn.likelihood.dense.density import LogDensity, compute_log_density
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit, jit_no_alloc, jit_reassociate
from besovbnn.numerics.vectors import copy_vector

POSITION, MOMENTUM, GRADIENT = range(3)
DIVERGENCE_THRESHOLD = 1000.0  # on the increase in energy


@jit_reassociate
def take_leapfrog_step(density: LogDensity, point: Array, scale: Array, step_size: float) -> float:
    """Advance `point` in place. Returns the new energy, with infinity in place of NaN."""
    position, momentum, gradient = point[POSITION], point[MOMENTUM], point[GRADIENT]
    for i in range(len(scale)):
        momentum[i] += step_size / 2 * scale[i] * gradient[i]
        position[i] += step_size * scale[i] * momentum[i]
    potential, squared_norm = -compute_log_density(density, position, gradient), 0.0
    for i in range(len(scale)):
        momentum[i] += step_size / 2 * scale[i] * gradient[i]
        squared_norm += momentum[i] * momentum[i]
    energy = potential + squared_norm / 2
    return energy if abs(energy) < math.inf else math.inf


@jit_no_alloc
def _sample_momentum(rng: Generator, density: LogDensity, position: Array, point: Array) -> float:
    """Set `point` to `position` with a new momentum. Returns its energy."""
    copy_vector(position, point[POSITION])
    energy = -compute_log_density(density, position, point[GRADIENT])
    for i in range(len(position)):
        point[MOMENTUM, i] = rng.standard_normal()
        energy += point[MOMENTUM, i] ** 2 / 2
    return energy


@jit_no_alloc
def finish_hmc_transition(
    rng: Generator, position: Array, proposal: Array, energy_change: float, step_count: int
) -> tuple[float, int, bool]:
    """Accept or reject the end of a trajectory. Returns the fields of a `TransitionInfo`."""
    if energy_change == math.inf:
        return 0.0, step_count + 1, True
    acceptance = math.exp(min(-energy_change, 0.0))
    if rng.random() < acceptance:
        copy_vector(proposal, position)
    return acceptance, step_count + 1, energy_change > DIVERGENCE_THRESHOLD


@jit
def run_hmc_transition(
    rng: Generator,
    density: LogDensity,
    position: Array,
    scale: Array,
    step_size: float,
    step_count: int,
) -> tuple[float, int, bool]:
    """Update `position` in place. Returns the fields of a `TransitionInfo`."""
    point = np.empty((3, len(position)))
    initial_energy = energy = _sample_momentum(rng, density, position, point)
    count = 0
    while count < step_count and energy < math.inf:
        energy, count = take_leapfrog_step(density, point, scale, step_size), count + 1
    return finish_hmc_transition(rng, position, point[POSITION], energy - initial_energy, count)


@jit_reassociate
def _is_u_turn(first: Array, last: Array, sum_before: Array, sum_after: Array) -> bool:
    """Test a subtrajectory with end momenta `first` and `last`.

    The sum of its momenta is `sum_after - sum_before`.
    """
    first_projection = last_projection = 0.0
    for i in range(len(first)):
        displacement = sum_after[i] - sum_before[i] - (first[i] + last[i]) / 2
        first_projection += displacement * first[i]
        last_projection += displacement * last[i]
    return first_projection <= 0.0 or last_projection <= 0.0


@jit_no_alloc
def _add_leaf(leaf: int, momentum: Array, momentum_sum: Array, checkpoints: Array) -> bool:
    """Add `momentum` to the sum. Returns whether a subtree that ends at `leaf` makes a U-turn.

    checkpoints[k] has the first momentum of an incomplete subtree, and the sum before it. The index
    k is the number of ones in the binary form of its first leaf (Phan, Pradhan and Jankowiak 2019).
    """
    index, bits = 0, leaf >> 1
    while bits:
        index, bits = index + (bits & 1), bits >> 1
    if leaf % 2 == 0:
        copy_vector(momentum, checkpoints[index, 0])
        copy_vector(momentum_sum, checkpoints[index, 1])
    for i in range(len(momentum_sum)):
        momentum_sum[i] += momentum[i]
    while leaf % 2:
        if _is_u_turn(checkpoints[index, 0], momentum, checkpoints[index, 1], momentum_sum):
            return True
        index, leaf = index - 1, leaf >> 1
    return False


@jit
def run_nuts_transition(
    rng: Generator,
    density: LogDensity,
    position: Array,
    scale: Array,
    step_size: float,
    max_depth: int,
) -> tuple[float, int, bool]:
    """Update `position` in place by multinomial NUTS (Betancourt 2017), without recursion.

    Returns the fields of a `TransitionInfo`.
    """
    size = len(position)
    endpoints, checkpoints = np.empty((2, 3, size)), np.empty((max_depth, 2, size))
    momentum_sum, zeros, candidate = np.empty(size), np.zeros(size), np.empty(size)
    initial_energy = _sample_momentum(rng, density, position, endpoints[0])
    for row in range(3):
        copy_vector(endpoints[0, row], endpoints[1, row])
    copy_vector(endpoints[0, MOMENTUM], momentum_sum)
    log_tree_weight, acceptance_sum, step_count = 0.0, 0.0, 0
    for depth in range(max_depth):
        is_forward = int(rng.random() < 0.5)
        point, signed_step = endpoints[is_forward], (2 * is_forward - 1) * step_size
        log_subtree_weight = -math.inf
        for leaf in range(1 << depth):
            log_weight = initial_energy - take_leapfrog_step(density, point, scale, signed_step)
            acceptance_sum += math.exp(min(log_weight, 0.0))
            step_count += 1
            if not log_weight > -DIVERGENCE_THRESHOLD:
                return acceptance_sum / step_count, step_count + 1, True
            log_subtree_weight = np.logaddexp(log_subtree_weight, log_weight)
            if rng.random() < math.exp(log_weight - log_subtree_weight):
                copy_vector(point[POSITION], candidate)
            if _add_leaf(leaf, point[MOMENTUM], momentum_sum, checkpoints):
                return acceptance_sum / step_count, step_count + 1, False
        if rng.random() < math.exp(log_subtree_weight - log_tree_weight):
            copy_vector(candidate, position)
        log_tree_weight = np.logaddexp(log_tree_weight, log_subtree_weight)
        if _is_u_turn(endpoints[0, MOMENTUM], endpoints[1, MOMENTUM], zeros, momentum_sum):
            break
    return acceptance_sum / step_count, step_count + 1, False


class Hmc(AdaptiveSampler):
    """HMC. The number of leapfrog steps is random, which prevents periodic trajectories."""

    default_target_acceptance = TARGET_ACCEPTANCE["hmc"]

    async def run_transition(self) -> TransitionInfo:
        chain = self.chain
        max_count = self.config.steps or min(
            self.step_count, math.ceil(4 / 3 * HMC_TRAJECTORY_LENGTH / self.step_size) + 1
        )
        step_count = int(chain.rng.integers(max(max_count // 2, 1), max_count + 1))
        arguments = chain.rng, chain.density, chain.position, self.scale, self.step_size
        return TransitionInfo(*await chain.call(run_hmc_transition, *arguments, step_count))


class Nuts(AdaptiveSampler):
    """NUTS. Truncating a tree at `step_count` leaves keeps the posterior invariant."""

    default_target_acceptance = TARGET_ACCEPTANCE["nuts"]

    async def run_transition(self) -> TransitionInfo:
        chain, max_depth = self.chain, (self.step_count + 1).bit_length() - 1
        arguments = chain.rng, chain.density, chain.position, self.scale, self.step_size
        return TransitionInfo(*await chain.call(run_nuts_transition, *arguments, max_depth))
