"""The Kalman filter and smoother of a Matern process of unit variance in d = 1.

The state is a cascade of first-order filters, z_i' = rate (z_{i-1} - z_i), and f is its last
entry. White noise drives the first of the last `order` = nu + 1/2 entries, and any others stay 0.
In this basis the transition and its noise have closed forms that stay accurate at tiny gaps.

`gaps` holds the rate times the distance from each point to the one before, and is infinite at the
first. `weights` holds the precision of each observation, and is 0 where there is none. The
recursions are those of Durbin and Koopman (2012, chapter 4), which invert no matrix.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit, jit_no_alloc

STATE_SIZE = 3
LAST = STATE_SIZE - 1
MAX_GAP = 300.0  # the correlation across it is below 1e-100
BINOMIALS = np.array([[1.0, 1.0, 1.0], [1.0, 2.0, 3.0], [1.0, 3.0, 6.0]])  # (i + j) choose i


class Filter(NamedTuple):
    """The part of a Kalman filter that does not depend on y, with one row per point."""

    transitions: Array  # (n, 3): the diagonals of the lower triangular Toeplitz transition
    covariances: Array  # (n, 3): between the state and f, given the earlier observations
    precisions: Array  # (n,): of the innovation


@jit_no_alloc
def _fill_noise_covariance(gap: float, order: int, covariance: Array, integrals: Array) -> None:
    """Set `covariance` to that of the noise which the state gains over `gap`.

    It needs the regularised incomplete gamma function P(k + 1, 2 gap), for k up to 2 order - 2.
    """
    argument, top = 2 * min(gap, MAX_GAP), 2 * order - 2
    term = math.exp(-argument)
    for k in range(top + 1):  # Poisson probabilities
        integrals[k] = term
        term *= argument / (k + 1)
    tail = 0.0
    if argument < 2:  # the complement would cancel
        k = top + 1
        while term > 1e-17 * tail:
            tail, k = tail + term, k + 1
            term *= argument / k
    else:
        tail = 1 - integrals[: top + 1].sum()
    scale = 1 / BINOMIALS[order - 1, order - 1]
    for k in range(top, -1, -1):
        tail, integrals[k] = tail + integrals[k], tail * scale
        scale *= 2
    first = STATE_SIZE - order
    for i in range(order):
        for j in range(order):
            covariance[first + i, first + j] = BINOMIALS[i, j] * integrals[i + j]


@jit_no_alloc
def _multiply_transition(
    transitions: Array, index: int, a: float, b: float, c: float
) -> tuple[float, float, float]:
    """Multiply (a, b, c) by a transition. Reversing both vectors gives its transpose's product."""
    first, second, third = transitions[index, 0], transitions[index, 1], transitions[index, 2]
    return first * a, second * a + first * b, third * a + second * b + first * c


@jit_no_alloc
def _transform_matrix(transitions: Array, index: int, matrix: Array) -> None:
    """Replace `matrix` by A `matrix` A', where A is the transition at `index`."""
    for j in range(STATE_SIZE):
        column = _multiply_transition(transitions, index, matrix[0, j], matrix[1, j], matrix[2, j])
        matrix[0, j], matrix[1, j], matrix[2, j] = column
    for i in range(STATE_SIZE):
        row = _multiply_transition(transitions, index, matrix[i, 0], matrix[i, 1], matrix[i, 2])
        matrix[i, 0], matrix[i, 1], matrix[i, 2] = row


@jit
def run_covariance_filter(gaps: Array, weights: Array, order: int) -> Filter:
    """Propagate the covariance of the state through every point."""
    n = len(gaps)
    transitions, covariances = np.empty((n, STATE_SIZE)), np.empty((n, STATE_SIZE))
    state, noise = np.zeros((STATE_SIZE, STATE_SIZE)), np.zeros((STATE_SIZE, STATE_SIZE))
    precisions, integrals = np.empty(n), np.empty(2 * STATE_SIZE)
    for t in range(n):
        gap = min(gaps[t], MAX_GAP)
        transitions[t, 0] = math.exp(-gap)
        for k in range(1, STATE_SIZE):
            transitions[t, k] = transitions[t, k - 1] * gap / k
        _transform_matrix(transitions, t, state)
        _fill_noise_covariance(gap, order, noise, integrals)
        for i in range(STATE_SIZE):
            covariances[t, i] = state[i, LAST] + noise[i, LAST]
        precisions[t] = weights[t] / (weights[t] * covariances[t, LAST] + 1)
        for i in range(STATE_SIZE):
            for j in range(i + 1):
                reduction = covariances[t, i] * covariances[t, j] * precisions[t]
                state[i, j] = state[j, i] = state[i, j] + noise[i, j] - reduction
    return Filter(transitions, covariances, precisions)


@jit
def compute_innovations(kalman: Filter, y: Array) -> Array:
    """Return each y minus its prediction from the earlier observations."""
    transitions, covariances, precisions = kalman
    innovations, a, b, c = np.empty(len(y)), 0.0, 0.0, 0.0
    for t in range(len(y)):
        a, b, c = _multiply_transition(transitions, t, a, b, c)
        innovations[t] = y[t] - c
        step = innovations[t] * precisions[t]
        a += step * covariances[t, 0]
        b += step * covariances[t, 1]
        c += step * covariances[t, 2]
    return innovations


@jit
def compute_smoothed_mean(kalman: Filter, y: Array) -> Array:
    """Return the mean of f at every point, given all the observations."""
    transitions, covariances, precisions = kalman
    innovations, mean = compute_innovations(kalman, y), np.empty(len(y))
    a, b, c = 0.0, 0.0, 0.0  # the gradient in the state of the later points' log-likelihood
    for t in range(len(y) - 1, -1, -1):
        later = covariances[t, 0] * a + covariances[t, 1] * b + covariances[t, 2] * c
        step = (innovations[t] - later) * precisions[t]
        mean[t] = y[t] - innovations[t] + later + covariances[t, LAST] * step
        c, b, a = _multiply_transition(transitions, t, c + step, b, a)
    return mean


@jit
def compute_smoothed_variance(kalman: Filter) -> Array:
    """Return the variance of f at every point, given all the observations."""
    transitions, covariances, precisions = kalman
    variance, product = np.empty(len(precisions)), np.empty(STATE_SIZE)
    information = np.zeros((STATE_SIZE, STATE_SIZE))  # of the later points, with reversed indices
    for t in range(len(precisions) - 1, -1, -1):
        quadratic = 0.0
        for i in range(STATE_SIZE):
            product[i] = 0.0
            for j in range(STATE_SIZE):
                product[i] += information[i, j] * covariances[t, LAST - j]
            quadratic += product[i] * covariances[t, LAST - i]
        remaining = 1 - covariances[t, LAST] * precisions[t]
        variance[t] = remaining * (covariances[t, LAST] - remaining * quadratic)
        for i in range(STATE_SIZE):
            information[i, 0] -= precisions[t] * product[i]
            information[0, i] -= precisions[t] * product[i]
        information[0, 0] += precisions[t] * (1 + precisions[t] * quadratic)
        _transform_matrix(transitions, t, information)
    return variance


@jit
def compute_noise_factors(gaps: Array, order: int) -> Array:
    """Return the lower Cholesky factor of the state's noise over each gap, of shape (n, 3, 3)."""
    factors, integrals = np.zeros((len(gaps), STATE_SIZE, STATE_SIZE)), np.empty(2 * STATE_SIZE)
    noise = np.zeros((STATE_SIZE, STATE_SIZE))
    for t in range(len(gaps)):
        _fill_noise_covariance(gaps[t], order, noise, integrals)
        for i in range(STATE_SIZE):
            for j in range(i + 1):
                remainder = noise[i, j]
                for k in range(j):
                    remainder -= factors[t, i, k] * factors[t, j, k]
                if i == j:
                    factors[t, i, i] = math.sqrt(max(remainder, 0.0))
                elif factors[t, j, j] > 0:
                    factors[t, i, j] = remainder / factors[t, j, j]
    return factors


@jit
def simulate_prior(transitions: Array, factors: Array, normals: Array) -> Array:
    """Map standard `normals`, of shape (n, 3), to a draw of f from the prior."""
    values, a, b, c = np.empty(len(normals)), 0.0, 0.0, 0.0
    for t in range(len(normals)):
        a, b, c = _multiply_transition(transitions, t, a, b, c)
        first, second, third = normals[t, 0], normals[t, 1], normals[t, 2]
        a += factors[t, 0, 0] * first
        b += factors[t, 1, 0] * first + factors[t, 1, 1] * second
        c += factors[t, 2, 0] * first + factors[t, 2, 1] * second + factors[t, 2, 2] * third
        values[t] = c
    return values
