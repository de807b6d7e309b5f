"""The Gaussian log-likelihood."""

from __future__ import annotations

import math

import numpy as np

from besovbnn.numerics.arrays import Array


def compute_log_likelihood(
    squared_error: Array, precision: Array | float, row_count: int = 1
) -> Array:
    """Compute the log-density of `row_count` independent N(0, 1 / `precision`) residuals.

    `squared_error` is the sum of their squares, and broadcasts against `precision`.
    """
    return (row_count * np.log(precision / (2 * math.pi)) - precision * squared_error) / 2
