# mypy: allow-untyped-defs
"""The functions of latent.py as Triton kernels, with one program per chain.

Every pointer is to a tensor with one row per chain, except `quantiles` and `constants`.
"""

from __future__ import annotations

import triton
import triton.language as tl

from besovbnn.likelihood.dense import latent

NORMAL = tl.constexpr(latent.NORMAL)
LAPLACE = tl.constexpr(latent.LAPLACE)
STUDENT = tl.constexpr(latent.STUDENT)
LOGISTIC = tl.constexpr(latent.LOGISTIC)
GRID_RESOLUTION = tl.constexpr(latent.GRID_RESOLUTION)
LAST_GRID_INDEX = tl.constexpr(len(latent.POSITION_GRID) - 1)
BLOCK_SIZE = tl.constexpr(1024)  # coordinates per loop iteration
WARP_COUNT = 8  # of a program that loops over the coordinates


@triton.jit
def compute_weights(position, quantiles, weights, derivatives, SIZE: tl.constexpr):
    """Fill `weights`, and their `derivatives` with respect to `position`, under LOGISTIC."""
    start = tl.program_id(0) * SIZE
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        z = tl.load(position + start + i, i < SIZE, 0.0)
        grid_coordinate = tl.abs(z) * GRID_RESOLUTION
        is_inside = grid_coordinate < LAST_GRID_INDEX
        grid_coordinate = tl.where(is_inside, grid_coordinate, LAST_GRID_INDEX)
        index = grid_coordinate.to(tl.int32)
        quantile = tl.load(quantiles + index)
        increment = tl.load(quantiles + index + is_inside.to(tl.int32)) - quantile
        magnitude = quantile + (grid_coordinate - index.to(tl.float64)) * increment
        tl.store(weights + start + i, tl.where(z < 0, -magnitude, magnitude), i < SIZE)
        tl.store(derivatives + start + i, increment * GRID_RESOLUTION, i < SIZE)


@triton.jit
def _evaluate_prior(z, rate, df, FAMILY: tl.constexpr):
    """Return log(density at z / density at 0), and its derivative."""
    if FAMILY == NORMAL:
        slope = -z * rate * rate
        value = z * slope / 2
    elif FAMILY == LAPLACE:
        slope = tl.where(z < 0, rate, -rate)
        value = z * slope
    elif FAMILY == STUDENT:
        square = z * rate * z * rate
        slope = -(df + 1) * z * rate * rate / (df + square)
        value = -(df + 1) / 2 * tl.log(1 + square / df)
    else:
        odds = tl.exp(-tl.abs(z))
        slope = tl.where(z < 0, 1 - odds, odds - 1) / (1 + odds)
        value = -tl.abs(z) - 2 * tl.log((1 + odds) / 2)
    return value, slope


@triton.jit
def finish_evaluation(
    position, output, derivatives, prior_weights, precision, constants,
    gradient, log_density, squared_error, step, remaining,
    SIZE: tl.constexpr, FAMILY: tl.constexpr,
):  # fmt: skip
    """Combine the network's `output` with the prior, and count the evaluation.

    `constants` has 1 / scale, df and the log-density at 0 of the prior, and n / (rows evaluated).
    """
    chain = tl.program_id(0)
    start = chain * SIZE
    output += chain * (1 + SIZE)
    rate, df, batch_scale = tl.load(constants), tl.load(constants + 1), tl.load(constants + 3)
    factor = batch_scale * tl.load(precision + chain)
    step_number, remaining_count = tl.load(step + chain), tl.load(remaining + chain)
    log_prior = tl.zeros((BLOCK_SIZE,), tl.float64)
    for first in range(0, SIZE, BLOCK_SIZE):
        i = first + tl.arange(0, BLOCK_SIZE)
        z = tl.load(position + start + i, i < SIZE, 0.0)
        value, slope = _evaluate_prior(z, rate, df, FAMILY)
        log_prior += value
        error_slope = tl.load(output + 1 + i, i < SIZE, 0.0)
        if FAMILY == LOGISTIC:
            error_slope *= tl.load(derivatives + start + i, i < SIZE, 0.0)
        slope *= tl.load(prior_weights + start + i, i < SIZE, 0.0)
        tl.store(gradient + start + i, slope + factor * error_slope, i < SIZE)
    error, log_constant = tl.load(output), SIZE * tl.load(constants + 2)
    tl.store(log_density + chain, tl.sum(log_prior) + log_constant - factor * error / 2)
    tl.store(squared_error + chain, batch_scale * error)
    tl.store(step + chain, step_number + 1)
    tl.store(remaining + chain, remaining_count - 1)
