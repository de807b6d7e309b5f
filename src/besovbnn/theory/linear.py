"""The exact risk of the best linear estimator over a Besov ball (theory/linear.md)."""

from __future__ import annotations

__lazy_modules__ = ["scipy.optimize"]

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from besovbnn.numerics.arrays import Array
from besovbnn.theory.spaces import Besov
from besovbnn.validation import validate_finite, validate_integer, validate_scale

LEVEL_COUNT = 200  # wavelet resolution levels
MAX_RADIUS_RATIO = 1e30


def linear_risk(space: Besov, n: ArrayLike, noise_sd: float = 1.0, radius: float = 1.0) -> Array:
    """Compute the minimax mean squared error among linear estimators, in d = 1.

    Each wavelet coefficient theta is observed with noise of variance noise_sd^2 / n.

    Parameters
    ----------
    space : Besov
        A space with `dim` 1.
    n : array_like
        Sample sizes, between 1 and 1e15.
    noise_sd : float
        Standard deviation of the noise.
    radius : float
        Bound on the l_q norm over levels j of 2^(j(s + 1/2 - 1/p)) ||theta_j||_p. The mean of the
        function is unconstrained.

    Returns
    -------
    ndarray, with the shape of `n`

    Raises
    ------
    ValueError
        If an argument is out of range, or `noise_sd` and `radius` differ by a factor above 1e30.
    """
    validate_integer("the dim of a space for the linear risk", space.dim, 1, 1)
    sample_sizes = validate_finite("n", n)
    if not ((sample_sizes >= 1) & (sample_sizes <= 1e15)).all():
        raise ValueError("n must lie between 1 and 1e15")
    noise_sd, radius = validate_scale("noise_sd", noise_sd), validate_scale("radius", radius)
    if abs(math.log(radius / noise_sd)) > math.log(MAX_RADIUS_RATIO):
        raise ValueError(f"noise_sd must be within a factor {MAX_RADIUS_RATIO:g} of radius")
    variances = noise_sd**2 / sample_sizes
    ratios = radius**2 / variances
    risks = [_compute_normalised_risk(space, ratio) for ratio in ratios.ravel()]
    return variances * np.reshape(risks, sample_sizes.shape)


def _compute_normalised_risk(space: Besov, ratio: float) -> float:
    """Return the risk divided by a coefficient's variance, given ratio = radius^2 / variance."""
    level, smoothness = np.arange(LEVEL_COUNT), space.linear_smoothness
    # theta^2 / variance for a level whose equal coefficients attain the radius by themselves.
    signal_to_noise = ratio * 2.0 ** (-level * (2 * smoothness + 1))
    if math.isinf(space.q):
        tail = ratio * 4.0 ** (-LEVEL_COUNT * smoothness) / (1 - 4.0**-smoothness)
    else:
        signal_to_noise *= _find_least_favourable_weights(signal_to_noise, max(space.q / 2, 1))
        tail = 0.0
    return 1 + float(np.sum(2.0**level * signal_to_noise / (1 + signal_to_noise))) + tail


def _find_least_favourable_weights(signal_to_noise: Array, power: float) -> Array:
    """Maximise sum 2^j a_j w_j / (1 + a_j w_j) over sum w_j^power = 1, for a = signal_to_noise."""
    slopes_at_zero = 2.0 ** np.arange(LEVEL_COUNT) * signal_to_noise

    def solve_weights(log_multiplier: float) -> Array:
        # Solve the Lagrange condition 2^j a / (1 + a w)^2 = multiplier w^(power - 1) by bisection.
        low, high = np.full(LEVEL_COUNT, -200.0), np.full(LEVEL_COUNT, 1 / power)
        for _ in range(55):
            middle = (low + high) / 2
            cost = np.exp(log_multiplier + (power - 1) * middle)
            is_increasing = slopes_at_zero > cost * (1 + signal_to_noise * np.exp(middle)) ** 2
            low, high = np.where(is_increasing, middle, low), np.where(is_increasing, high, middle)
        return np.exp(low)

    log_multiplier = brentq(lambda value: np.sum(solve_weights(value) ** power) - 1, -300, 300)
    weights = solve_weights(log_multiplier)
    return weights / np.sum(weights**power) ** (1 / power)
