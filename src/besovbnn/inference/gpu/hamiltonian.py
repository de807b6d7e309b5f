# mypy: allow-untyped-defs
"""The transitions of gradient/hmc.py on a GPU, one leapfrog step per launch.

The threads of a program exchange vectors through global memory, so each pass that writes one ends
with a barrier. A kernel loads its scalars before the first barrier, and stores them after it.
"""

from __future__ import annotations

import triton
import triton.language as tl
from numpy.random import Generator

from besovbnn.inference.gpu.executor import LoopRequest, draw_seed
from besovbnn.inference.gradient import hmc
from besovbnn.likelihood.dense.density import LogDensity
from besovbnn.likelihood.dense.triton_prior import BLOCK_SIZE
from besovbnn.likelihood.dense.triton_random import draw_uniform
from besovbnn.numerics.arrays import Array

INFINITY = tl.constexpr(float("inf"))
DIVERGENCE_THRESHOLD = tl.constexpr(hmc.DIVERGENCE_THRESHOLD)
# The indices of NUTS's uniform numbers within a step.
LEAF_DRAW = tl.constexpr(0)
SUBTREE_DRAW = tl.constexpr(1)
DIRECTION_DRAW = tl.constexpr(2)


@triton.jit
def _start_leapfrog_step(position, momentum, gradient, scale, step_size, SIZE: tl.constexpr):
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        length = step_size * tl.load(scale + i, i < SIZE)
        value = tl.load(momentum + i, i < SIZE) + length / 2 * tl.load(gradient + i, i < SIZE)
        tl.store(momentum + i, value, i < SIZE)
        tl.store(position + i, tl.load(position + i, i < SIZE) + length * value, i < SIZE)


@triton.jit
def _finish_leapfrog_step(momentum, gradient, scale, step_size, log_density, SIZE: tl.constexpr):
    """Return the energy, with infinity in place of NaN."""
    squares = tl.zeros((BLOCK_SIZE,), tl.float64)
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        length = step_size * tl.load(scale + i, i < SIZE)
        value = tl.load(momentum + i, i < SIZE) + length / 2 * tl.load(gradient + i, i < SIZE)
        tl.store(momentum + i, value, i < SIZE)
        squares += tl.where(i < SIZE, value * value, 0.0)
    tl.debug_barrier()
    energy = tl.sum(squares) / 2 - log_density
    return tl.where(tl.abs(energy) < INFINITY, energy, INFINITY)


@triton.jit
def update_hmc(
    position, momentum, gradient, scale, step_size, log_density, step, remaining,
    initial_energy, final_energy, leapfrog_count, SIZE: tl.constexpr,
):  # fmt: skip
    """Finish the leapfrog step whose gradient has been evaluated, and start the next."""
    chain = tl.program_id(0)
    start, count = chain * SIZE, tl.load(step + chain) - 1
    remaining_count, signed_step = tl.load(remaining + chain), tl.load(step_size + chain)
    if remaining_count >= 0:
        energy = _finish_leapfrog_step(
            momentum + start, gradient + start, scale + start,
            tl.where(count > 0, signed_step, 0.0), tl.load(log_density + chain), SIZE,
        )  # fmt: skip
        tl.store(initial_energy + chain, energy, count == 0)
        if (remaining_count == 0) | (energy == INFINITY):
            tl.store(final_energy + chain, energy)
            tl.store(leapfrog_count + chain, count.to(tl.float64))
            tl.store(remaining + chain, 0)
        else:
            _start_leapfrog_step(
                position + start, momentum + start, gradient + start, scale + start,
                signed_step, SIZE,
            )  # fmt: skip


@triton.jit
def _copy_vector(source, destination, SIZE: tl.constexpr):
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        tl.store(destination + i, tl.load(source + i, i < SIZE), i < SIZE)
    tl.debug_barrier()


@triton.jit
def _swap_vectors(left, right, SIZE: tl.constexpr):
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        left_values, right_values = tl.load(left + i, i < SIZE), tl.load(right + i, i < SIZE)
        tl.debug_barrier()
        tl.store(left + i, right_values, i < SIZE)
        tl.store(right + i, left_values, i < SIZE)
    tl.debug_barrier()


@triton.jit
def _add_log_weights(left, right):
    return tl.maximum(left, right) + tl.log(1 + tl.exp(-tl.abs(left - right)))


@triton.jit
def _is_u_turn(first_momentum, last_momentum, sum_before, sum_after, SIZE: tl.constexpr):
    first_terms = tl.zeros((BLOCK_SIZE,), tl.float64)
    last_terms = tl.zeros((BLOCK_SIZE,), tl.float64)
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        left = tl.load(first_momentum + i, i < SIZE, 0.0)
        right = tl.load(last_momentum + i, i < SIZE, 0.0)
        total = tl.load(sum_after + i, i < SIZE, 0.0) - tl.load(sum_before + i, i < SIZE, 0.0)
        displacement = total - (left + right) / 2
        first_terms += displacement * left
        last_terms += displacement * right
    return (tl.sum(first_terms) <= 0) | (tl.sum(last_terms) <= 0)


@triton.jit
def _add_leaf(leaf, momentum, momentum_sum, checkpoints, SIZE: tl.constexpr):
    """Add `momentum` to the sum. Returns whether a subtree that ends at `leaf` makes a U-turn."""
    checkpoint, bits = checkpoints, leaf >> 1
    while bits > 0:
        checkpoint += (bits & 1) * 2 * SIZE
        bits = bits >> 1
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        value, total = tl.load(momentum + i, i < SIZE), tl.load(momentum_sum + i, i < SIZE)
        if leaf % 2 == 0:
            tl.store(checkpoint + i, value, i < SIZE)
            tl.store(checkpoint + SIZE + i, total, i < SIZE)
        tl.store(momentum_sum + i, total + value, i < SIZE)
    tl.debug_barrier()
    has_turned = leaf < 0  # False
    while (leaf % 2 == 1) & ~has_turned:
        has_turned = _is_u_turn(checkpoint, momentum, checkpoint + SIZE, momentum_sum, SIZE)
        checkpoint += -2 * SIZE
        leaf = leaf >> 1
    return has_turned


@triton.jit
def update_nuts(
    position, momentum, gradient, scale, step_size, log_density, seed, step, remaining,
    opposite_end, momentum_sum, checkpoints, zeros, candidate, sample,
    initial_energy, log_tree_weight, log_subtree_weight, acceptance_sum, leapfrog_count,
    is_divergent, SIZE: tl.constexpr, MAX_DEPTH: tl.constexpr,
):  # fmt: skip
    """Add the evaluated point to the tree, and start the leapfrog step to the next leaf.

    `position`, `momentum` and `gradient` are the end of the trajectory that moves, in the direction
    of the sign of `step_size`. `opposite_end` has those three vectors of the other end.
    """
    chain = tl.program_id(0)
    start = chain * SIZE
    position, momentum, gradient = position + start, momentum + start, gradient + start
    scale, momentum_sum, zeros = scale + start, momentum_sum + start, zeros + start
    candidate, sample = candidate + start, sample + start
    opposite_end, checkpoints = opposite_end + 3 * start, checkpoints + 2 * MAX_DEPTH * start
    chain_seed, count = tl.load(seed + chain), tl.load(step + chain) - 1
    remaining_count, signed_step = tl.load(remaining + chain), tl.load(step_size + chain)
    tree_weight = tl.load(log_tree_weight + chain)
    subtree_weight = tl.load(log_subtree_weight + chain)
    reference_energy, total = tl.load(initial_energy + chain), tl.load(acceptance_sum + chain)
    if remaining_count >= 0:
        energy = _finish_leapfrog_step(
            momentum, gradient, scale,
            tl.where(count > 0, signed_step, 0.0), tl.load(log_density + chain), SIZE,
        )  # fmt: skip
        # The subtree of depth k has the leapfrog steps from 2^k to 2^(k + 1) - 1.
        ends_subtree, must_stop = (count & (count + 1)) == 0, remaining_count < 0
        if count == 0:
            tl.store(initial_energy + chain, energy)
            _copy_vector(position, sample, SIZE)
            _copy_vector(momentum, momentum_sum, SIZE)
            _copy_vector(position, opposite_end, SIZE)
            _copy_vector(momentum, opposite_end + SIZE, SIZE)
            _copy_vector(gradient, opposite_end + 2 * SIZE, SIZE)
        else:
            log_weight = reference_energy - energy
            tl.store(acceptance_sum + chain, total + tl.exp(tl.minimum(log_weight, 0.0)))
            must_stop = ~(log_weight > -DIVERGENCE_THRESHOLD)
            tl.store(is_divergent + chain, must_stop.to(tl.float64))
            if ~must_stop:
                subtree_size = count
                while (subtree_size & (subtree_size - 1)) > 0:
                    subtree_size = subtree_size & (subtree_size - 1)
                leaf = count - subtree_size
                subtree_weight = _add_log_weights(subtree_weight, log_weight)
                subtree_weight = tl.where(leaf == 0, log_weight, subtree_weight)
                tl.store(log_subtree_weight + chain, subtree_weight)
                if draw_uniform(chain_seed, count, LEAF_DRAW) < tl.exp(log_weight - subtree_weight):
                    _copy_vector(position, candidate, SIZE)
                must_stop = _add_leaf(leaf, momentum, momentum_sum, checkpoints, SIZE)
            if ends_subtree & ~must_stop:
                probability = tl.exp(subtree_weight - tree_weight)
                if draw_uniform(chain_seed, count, SUBTREE_DRAW) < probability:
                    _copy_vector(candidate, sample, SIZE)
                tl.store(log_tree_weight + chain, _add_log_weights(tree_weight, subtree_weight))
                must_stop = _is_u_turn(opposite_end + SIZE, momentum, zeros, momentum_sum, SIZE)
        if must_stop | (remaining_count == 0):
            tl.store(leapfrog_count + chain, count.to(tl.float64))
            tl.store(remaining + chain, 0)
        else:
            tl.debug_barrier()
            is_forward = draw_uniform(chain_seed, count, DIRECTION_DRAW) < 0.5
            if ends_subtree & (is_forward != (signed_step > 0)):
                _swap_vectors(position, opposite_end, SIZE)
                _swap_vectors(momentum, opposite_end + SIZE, SIZE)
                _swap_vectors(gradient, opposite_end + 2 * SIZE, SIZE)
                signed_step = -signed_step
                tl.store(step_size + chain, signed_step)
            _start_leapfrog_step(position, momentum, gradient, scale, signed_step, SIZE)


def _create_inputs(rng: Generator, position: Array, scale: Array, step_size: float) -> dict:
    momentum = rng.standard_normal(len(position))
    return {"position": position, "momentum": momentum, "scale": scale, "step_size": step_size}


async def run_hmc_transition(
    rng: Generator,
    density: LogDensity,
    position: Array,
    scale: Array,
    step_size: float,
    step_count: int,
) -> tuple[float, int, bool]:
    """Do what `hmc.run_hmc_transition` does."""
    scalars = ("initial_energy", "final_energy", "leapfrog_count")
    inputs, shapes = _create_inputs(rng, position, scale, step_size), dict.fromkeys(scalars, ())
    outputs = await LoopRequest(
        update_hmc, density, step_count + 1, inputs, ("position", *scalars), shapes
    )
    initial_energy, energy, count = (float(outputs[name]) for name in scalars)
    return hmc.finish_hmc_transition(
        rng, position, outputs["position"], energy - initial_energy, int(count)
    )


async def run_nuts_transition(
    rng: Generator,
    density: LogDensity,
    position: Array,
    scale: Array,
    step_size: float,
    max_depth: int,
) -> tuple[float, int, bool]:
    """Do what `hmc.run_nuts_transition` does."""
    size, scalars = len(position), ("acceptance_sum", "leapfrog_count", "is_divergent")
    inputs = _create_inputs(rng, position, scale, step_size) | {"seed": draw_seed(rng)}
    shapes = {
        **dict.fromkeys((*scalars, "initial_energy", "log_tree_weight", "log_subtree_weight"), ()),
        **dict.fromkeys(("momentum_sum", "zeros", "candidate", "sample"), (size,)),
        "opposite_end": (3, size),
        "checkpoints": (max_depth, 2, size),
    }
    constants = {"MAX_DEPTH": max_depth}
    outputs = await LoopRequest(
        update_nuts, density, 2**max_depth, inputs, ("sample", *scalars), shapes, constants
    )
    position[:] = outputs["sample"]
    acceptance_sum, count, is_divergent = (float(outputs[name]) for name in scalars)
    return acceptance_sum / count, int(count) + 1, bool(is_divergent)
