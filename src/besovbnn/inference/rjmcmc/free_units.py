"""*Free units*: terms that are added to f outside the network, at the hot levels of tempering.

A free unit is amplitude x relu(z_0 + relu(z_1) - relu(z_2) + relu(z_3) - ...), where each z_b is a
sparse affine function of x. *Block* b of its direction (`directions.py`) is the d + 1 weights of
z_b. A block beyond the first is an *inner unit*, and is usually absent. The free units form a
Poisson process that is independent of the network, and that no limit on its width, sparsity or
weights constrains. At intensity zero the target is the posterior. See theory/sampler.md#tempering.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import gammainc, gammaln

from besovbnn.inference.rjmcmc import config, directions
from besovbnn.inference.rjmcmc.directions import Direction
from besovbnn.inference.rjmcmc.distributions import sample_index, sample_poisson
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit_inline, jit_no_alloc
from besovbnn.numerics.vectors import clear_vector

INNER_COUNT = config.MAX_INNER_UNITS


class FreeUnitPrior(NamedTuple):
    """The distribution of one free unit. Its direction is isotropic given its columns."""

    amplitude_sd: float  # of the Gaussian amplitude, times the direction's scale
    norms: Array  # (blocks x (d + 1),): the root mean square of each column's term, 1 or x_i
    support_log_pdf: Array  # (d + 2,): of each one set of j terms under `sample_block_columns`


class FreeIntensity(NamedTuple):
    """The logs of the factors on the process's density, for each of a free unit's parts."""

    unit: float  # -inf for the posterior
    inner_unit: float
    weight: float


def build_free_unit_prior(x: Array, scale: float) -> FreeUnitPrior:
    """Return the prior for x of shape (n, d), and a function f whose sd is about `scale`."""
    norms, dim, rate = np.sqrt(np.mean(x**2, axis=0)), x.shape[1], config.FREE_EXTRA_INPUTS
    counts = np.arange(1, dim + 2)
    log_pmf = (counts - 1) * math.log(rate) - rate - gammaln(counts)
    log_pmf[-1] = math.log(gammainc(dim, rate))  # a count beyond d + 1 is reduced to that
    log_set_count = gammaln(dim + 2) - gammaln(counts + 1) - gammaln(dim + 2 - counts)
    return FreeUnitPrior(
        config.FREE_AMPLITUDE_SD * scale,
        np.tile(np.append(1.0, np.where(norms > 0, norms, 1.0)), INNER_COUNT + 1),
        np.append(-np.inf, log_pmf - log_set_count),
    )


@jit_inline
def get_block_sign(block: int) -> int:
    """Return the sign with which an inner unit enters its free unit."""
    return 2 * (block % 2) - 1


@jit_inline
def count_block_terms(direction: Direction, block: int, term_count: int) -> int:
    """Return the number of weights that `direction` has in `block`. `term_count` is d + 1."""
    count, start = 0, block * term_count
    for entry in direction:
        count += start <= entry.index < start + term_count
    return count


@jit_no_alloc
def sample_block_columns(rng: Generator, entries: Direction, block: int, term_count: int) -> int:
    """Sample the columns of one block into the start of `entries`, and return their number."""
    count, position = min(1 + sample_poisson(rng, config.FREE_EXTRA_INPUTS), term_count), 0
    while position < count:
        entries[position].index = column = block * term_count + sample_index(rng, term_count)
        position += directions.find_column(entries[:position], column) < 0
    return count


@jit_no_alloc
def compute_free_log_pdf(
    prior: FreeUnitPrior, intensity: FreeIntensity, direction: Direction, low: Array, high: Array
) -> float:
    """Return the log intensity of the process at `direction`.

    It is zero if an inner unit has no breakpoint in the data box from `low` to `high`, or if an
    interval bound shows that the free unit is zero on that box. It is zero too if the free unit is
    affine there and has more than one weight, since those with one span the same functions.
    """
    term_count, inner_count, upper_bound = len(low) + 1, 0, 0.0
    log_pdf, remaining_count = (
        directions.compute_isotropic_log_pdf(direction, prior.norms),
        len(direction),
    )
    for block in range(INNER_COUNT + 1):
        minimum, maximum, count = 0.0, 0.0, 0
        for entry in direction:
            term = entry.index - block * term_count
            if 0 <= term < term_count:
                left = entry.weight * (low[term - 1] if term else 1.0)
                right = entry.weight * (high[term - 1] if term else 1.0)
                minimum, maximum = minimum + min(left, right), maximum + max(left, right)
                count += 1
        if block == 0 or count:
            if block and not minimum < 0.0 < maximum:
                return -math.inf
            if count == len(direction) > 1 and minimum >= 0.0:
                return -math.inf
            upper_bound += maximum * (block == 0 or get_block_sign(block) > 0)
            inner_count, remaining_count = inner_count + (block > 0), remaining_count - count
        if remaining_count == 0:
            break
    log_pdf += (
        intensity.unit + inner_count * intensity.inner_unit + len(direction) * intensity.weight
    )
    return log_pdf if upper_bound > 0.0 else -math.inf


@jit_no_alloc
def write_free_unit(row: Array, direction: Direction, amplitude: float) -> None:
    """Overwrite one row of a state's `free_units`."""
    clear_vector(row)
    for entry in direction:
        row[entry.index] = entry.weight
    row[-1] = amplitude
