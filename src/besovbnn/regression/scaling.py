"""The affine map that takes the features to the unit cube and standardises the target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from besovbnn.numerics.arrays import Array
from besovbnn.validation import find_constant_columns, validate_finite, validate_positive

MIN_ROWS = 8
MAX_MAGNITUDE = 1e100  # of a value, and of 1 / sd(y), so that squares do not overflow


@dataclass(frozen=True)
class Scaling:
    """A scaled feature is (x - low) / span, and the scaled target is (y - centre) / scale."""

    low: list[float]
    span: list[float]
    centre: float
    scale: float

    def __post_init__(self) -> None:
        validate_finite("the scaling", [*self.low, self.centre])
        for value in (*self.span, self.scale):
            validate_positive("a scale", value)

    @classmethod
    def from_data(cls, x: Array, y: Array, target: str) -> Self:
        """Compute the scaling of x, shape (n, d), and of y, shape (n,), which is named `target`.

        Raises ValueError if there are too few rows, or x or y is constant or out of range.
        """
        if len(y) < MIN_ROWS:
            raise ValueError(f"too few rows: there are {len(y)}, and a fit needs {MIN_ROWS}")
        if max(np.abs(x).max(), np.abs(y).max()) > MAX_MAGNITUDE:
            raise ValueError(f"a value exceeds {MAX_MAGNITUDE:g} in magnitude: change its units")
        if find_constant_columns(y):
            raise ValueError(f"the target {target!r} is constant, so there is nothing to fit")
        if y.std() < 1 / MAX_MAGNITUDE:
            raise ValueError(f"the target {target!r} is too small: change its units")
        is_constant, low = find_constant_columns(x), x.min(axis=0)
        if is_constant.all():
            raise ValueError("every feature is constant, so there is nothing to fit")
        # A constant is scaled by its magnitude, so that rounding error in new data stays small.
        span = np.where(is_constant, np.maximum(np.abs(low), 1), np.ptp(x, axis=0))
        return cls(low.tolist(), span.tolist(), float(y.mean()), float(y.std()))

    def scale_features(self, x: Array) -> Array:
        """Map x, of shape (n, d), to the posterior's units."""
        return (x - self.low) / self.span
