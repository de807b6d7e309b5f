"""The tempering path, and the spacing of its levels for equal rejection of swaps.

A *position* runs from 0 at the posterior to 1 at the reference. See theory/sampler.md#tempering.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import erfinv

from besovbnn.inference.rjmcmc import config
from besovbnn.inference.rjmcmc.tempering import Ladder
from besovbnn.numerics.arrays import Array
from besovbnn.priors.size_prior import ModelSizePrior

MIN_MEASURED_BARRIER = 0.2  # a smaller sum of rejection rates says little about its position
MIN_REJECTION, MAX_REJECTION = 1e-3, 0.97  # keep the cumulative barrier increasing and finite


def compute_coefficients(
    positions: Array, prior: ModelSizePrior, dim: int, reference_power: float
) -> Array:
    """Return the `Ladder.coefficients` of the levels at `positions`.

    The network's prior charges for each weight and each lower unit, so toward the posterior the
    free units do too. The levels then favour the same structures as the posterior, at a lower
    price.
    """
    log_range, index = config.PATH_LOG_RANGE, prior.log_mass.argmax()
    with np.errstate(divide="ignore"):
        log_fall = -np.log(np.expm1(log_range * positions) / math.expm1(log_range))

    def interpolate_log(reference: float, posterior: float) -> Array:
        return np.interp(log_fall, [0, config.CHARGED_LOG_RANGE], np.log([reference, posterior]))

    inclusion = prior.inclusion or max(prior.sparsity[index], 1) / prior.total[index]
    term_count = min(config.REFERENCE_TERM_COUNT, dim + 0.7)
    odds = term_count / (dim + 1 - term_count)
    weight = interpolate_log(odds, min(odds, config.WEIGHT_ODDS_FACTOR * inclusion))
    log_support_mass = (dim + 1) * np.logaddexp(0, weight)  # of all the sets of terms in a block
    inner_odds = config.INNER_ODDS_FACTOR * prior.width[index] * inclusion / config.MAX_INNER_UNITS
    inner = interpolate_log(config.REFERENCE_INNER_ODDS, min(inner_odds, 1.0)) - log_support_mass
    unit = config.REFERENCE_LOG_INTENSITY - log_fall - log_support_mass
    power = reference_power ** np.maximum(0, 1 - log_fall / config.POWER_LOG_RANGE)
    return np.column_stack([unit, inner, weight, power])


def compute_rejection_rates(ladders: Sequence[Ladder]) -> Array:
    """Return the mean rejection rate of each pair of levels. Their sum is the *barrier*."""
    scan_count = sum(ladder.scalars["scan_count"][0] for ladder in ladders)
    return np.sum([ladder.rejection_sums for ladder in ladders], axis=0) / scan_count


def respace_positions(positions: Array, rejection_rates: Array) -> Array:
    """Return positions at equal steps of the barrier, given the rates between `positions`."""
    # A rate saturates at 1. For Gaussian log ratios, finer levels would measure this barrier.
    distances = (
        2 / math.sqrt(math.pi) * erfinv(np.clip(rejection_rates, MIN_REJECTION, MAX_REJECTION))
    )
    barrier = np.append(0.0, np.cumsum(distances))
    count = min(max(2, round(config.LEVELS_PER_BARRIER * barrier[-1]) + 1), config.MAX_LEVEL_COUNT)
    steps = np.linspace(0, barrier[-1], count)[1:]
    # Near the posterior the barrier is proportional to the intensity, which interpolation misses.
    first = min(int(np.searchsorted(barrier, MIN_MEASURED_BARRIER)), len(barrier) - 1)
    offsets = np.minimum(0, np.log(steps / barrier[first])) / config.PATH_LOG_RANGE
    interior = np.interp(steps, barrier[first:], positions[first:]) + offsets
    return np.append(0.0, np.maximum(interior, steps / barrier[-1] / config.PATH_LOG_RANGE))
