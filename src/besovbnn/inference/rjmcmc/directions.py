"""Distributions of a unit's *direction*: its j non-zero weights w, divided by the largest |w|.

A direction is an array of SOURCE records, whose `index` is a column of the unit's layer. Densities
are relative to that of the direction of j uniform weights, which is the prior's. `norms` gives the
typical size of each column's input, and a direction is *isotropic* if w x norms is. See
theory/sampler.md#the-collapsed-sweep.
"""

from __future__ import annotations

import math
from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray

from besovbnn.inference.rjmcmc import config
from besovbnn.inference.rjmcmc.distributions import sample_log_uniform, sample_sign
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit_inline, jit_no_alloc, jit_view

type Direction = NDArray[Any]


@jit_inline
def find_largest(direction: Direction) -> float:
    """Return the largest magnitude among the weights."""
    maximum = 0.0
    for entry in direction:
        maximum = max(maximum, abs(entry.weight))
    return maximum


@jit_inline
def normalise_direction(direction: Direction) -> float:
    """Divide the weights by the largest magnitude among them, and return that."""
    maximum = find_largest(direction)
    for entry in direction:
        entry.weight /= maximum
    return maximum


@jit_inline
def compute_scale(direction: Direction, norms: Array) -> float:
    """Return the Euclidean norm of w x norms: the typical size of the unit's pre-activation."""
    total = 0.0
    for entry in direction:
        total += (entry.weight * norms[entry.index]) ** 2
    return math.sqrt(total)


@jit_inline
def find_column(direction: Direction, column: int) -> int:
    """Return the position of `column` in `direction`, or -1."""
    for position in range(len(direction)):
        if direction[position].index == column:
            return position
    return -1


@jit_no_alloc
def sample_isotropic_weights(rng: Generator, direction: Direction, norms: Array) -> None:
    """Sample the weights of `direction`, whose columns are set."""
    for entry in direction:
        entry.weight = rng.standard_normal() / norms[entry.index]
    normalise_direction(direction)


@jit_no_alloc
def compute_isotropic_log_pdf(direction: Direction, norms: Array) -> float:
    """Return log(prod(norms) / (V |w x norms|^j)), where V is the unit ball's volume over 2^j."""
    count, scale, log_pdf = len(direction), compute_scale(direction, norms), 0.0
    pdf = 1.0
    for position in range(count):
        pdf *= norms[direction[position].index] / scale
        if (count - position) % 2 and position:  # the recurrence of V in steps of 2 dimensions
            pdf *= 2 * (position + 1) / math.pi
        if pdf < 1e-200:
            pdf, log_pdf = 1.0, log_pdf + math.log(pdf)
    return log_pdf + math.log(pdf)


@jit_no_alloc
def rotate_direction(
    rng: Generator, direction: Direction, start: int, norms: Array, step: float
) -> float:
    """Rotate direction[start:] by an isotropic step of relative size `step`, and return log H."""
    part = direction[start:]
    scale = compute_scale(part, norms)
    for entry in part:
        entry.weight += step * scale * rng.standard_normal() / norms[entry.index]
    scale /= compute_scale(part, norms)
    for entry in part:
        entry.weight *= scale
    return -len(direction) * math.log(normalise_direction(direction))


@jit_no_alloc
def sample_added_weight(rng: Generator, typical_weight: float) -> float:
    """Sample a weight whose magnitude is uniform on [0, 1], or log-uniform around a typical one."""
    low, high = config.ADDED_WEIGHT_RANGE
    if rng.random() < config.UNIFORM_WEIGHT_PROBABILITY:
        return 2 * rng.random() - 1
    return sample_sign(rng) * typical_weight * sample_log_uniform(rng, low, high)


@jit_no_alloc
def compute_added_weight_log_ratio(weight: float, typical_weight: float, count: int) -> float:
    """Return the log of the prior over the `sample_added_weight` density, for `count` + 1 weights.

    Given the direction of the first `count`, the prior density of the last, on the same scale, is
    count / (2 (count + 1) max(1, |weight|)^(count + 1)).
    """
    (low, high), magnitude = config.ADDED_WEIGHT_RANGE, abs(weight)
    pdf = config.UNIFORM_WEIGHT_PROBABILITY * (magnitude <= 1.0)
    if low <= magnitude / typical_weight <= high:
        pdf += (1 - config.UNIFORM_WEIGHT_PROBABILITY) / (magnitude * math.log(high / low))
    return math.log(count / ((count + 1) * pdf)) - (count + 1) * math.log(max(1.0, magnitude))


@jit_view
def read_nonzeros(row: Array, direction: Direction) -> Direction:
    """Copy the non-zero weights of `row` to the start of `direction`, and return that part."""
    count = 0
    for column in range(len(row)):
        if row[column] != 0.0:
            direction[count].index, direction[count].weight = column, row[column]
            count += 1
    return direction[:count]
