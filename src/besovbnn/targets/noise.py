"""The distributions of the noise in a study's data."""

from __future__ import annotations

import math

import numpy as np

from besovbnn.numerics.arrays import Array
from besovbnn.validation import validate_choice

NOISES = ("gaussian", "student_t", "heteroscedastic")
STUDENT_T_DF = 4
SD_RATIO = 4.0  # of heteroscedastic noise, between x_1 = 1 and x_1 = 0


def sample_noise(kind: str, x: Array, rng: np.random.Generator) -> Array:
    """Draw independent errors at x, of shape (n, dim), whose variances have mean 1."""
    if validate_choice("noise", kind, NOISES) == "student_t":
        return rng.standard_t(STUDENT_T_DF, len(x)) * math.sqrt(1 - 2 / STUDENT_T_DF)
    errors = rng.standard_normal(len(x))
    if kind == "gaussian":
        return errors
    sds = 1 + (SD_RATIO - 1) * x[:, 0]
    return errors * sds / math.sqrt(np.mean(sds**2))
