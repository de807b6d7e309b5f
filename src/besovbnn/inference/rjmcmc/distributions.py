"""Scalar distributions for the proposals, all sampled by transforming `rng.random()`."""

from __future__ import annotations

import math
from itertools import accumulate

from numpy.random import Generator

from besovbnn.numerics.jit import jit_inline, jit_no_alloc

type MoveTable[T] = tuple[tuple[float, T], ...]  # pairs of a cumulative probability and a move

BATCH_RATE = 100.0  # the Poisson rate of one batch; exp(-BATCH_RATE) must not underflow


def build_move_table[T](weights: dict[T, int]) -> MoveTable[T]:
    """Return the mixture that selects each key of `weights` in proportion to its value."""
    cumulative = list(accumulate(weights.values()))
    return tuple(zip([total / cumulative[-1] for total in cumulative], weights, strict=True))


@jit_inline
def select_move[T](table: MoveTable[T], uniform: float) -> T:
    """Return the move at the quantile `uniform`, in [0, 1), of the mixture `table`."""
    for cumulative_probability, move in table:
        if uniform < cumulative_probability:
            return move
    return table[-1][1]


@jit_inline
def sample_index(rng: Generator, count: int) -> int:
    """Sample uniformly from range(count). Returns 0 if `count` is 0."""
    return int(rng.random() * count)


@jit_inline
def sample_sign(rng: Generator) -> int:
    """Sample 1 or -1 with equal probability."""
    return 1 if rng.random() < 0.5 else -1


@jit_no_alloc
def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample a number whose logarithm is uniform between log(low) and log(high)."""
    return low * math.exp(rng.random() * math.log(high / low))


@jit_no_alloc
def sample_poisson(rng: Generator, rate: float) -> int:
    """Sample Poisson(rate) by multiplying uniforms, which needs exp(-rate) not to underflow."""
    count, product, threshold = 0, rng.random(), math.exp(-rate)
    while product > threshold:
        product *= rng.random()
        count += 1
    return count


@jit_no_alloc
def sample_poisson_batches(rng: Generator, batch_count: int) -> int:
    """Sample Poisson(batch_count * BATCH_RATE), as a sum of `batch_count` terms."""
    count = 0
    for _ in range(batch_count):
        count += sample_poisson(rng, BATCH_RATE)
    return count


@jit_no_alloc
def compute_normal_log_pdf(z: float) -> float:
    """Return the log density of N(0, 1) at `z`."""
    return -0.5 * (z * z + math.log(2 * math.pi))
