"""Validation of user input. Each `validate_*` raises a ValueError that names the parameter."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from besovbnn.columns import convert_times, split_columns
from besovbnn.numerics.arrays import Array

MIN_SCALE, MAX_SCALE = 1e-100, 1e100  # of a parameter such as noise_sd, whose square is needed
MAX_POINTS = 2**24
# Relative range up to which values differ by rounding error only, by floating-point type.
FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 16 * 2.0**-52, 2 * 2.0**-23


def validate_integer(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """Return `value` if it is an integer in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    if int(value) > high:
        raise ValueError(f"{name} is {value}, past the limit of {high}")
    return int(value)


def validate_positive(name: str, value: object, *, infinite: bool = False) -> float:
    """Return `value` if it is a positive number, and finite unless `infinite` is set."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not number > 0 or (math.isinf(number) and not infinite):
        raise ValueError(f"{name} must be positive{'' if infinite else ' and finite'}, not {value}")
    return number


def validate_probability(name: str, value: object) -> float:
    """Return `value` if it lies strictly between 0 and 1."""
    if not 1e-9 < (probability := validate_positive(name, value)) < 1 - 1e-9:
        raise ValueError(f"{name} must lie between 0 and 1, not {value}")
    return probability


def validate_scale(name: str, value: object) -> float:
    """Return `value` if it lies in [MIN_SCALE, MAX_SCALE]; otherwise raise, naming `name`."""
    scale = validate_positive(name, value)
    if not MIN_SCALE <= scale <= MAX_SCALE:
        raise ValueError(f"{name} must lie between {MIN_SCALE:g} and {MAX_SCALE:g}, not {scale:g}")
    return scale


def validate_choice(name: str, value: object, options: Iterable[str]) -> str:
    """Return `value` if it is one of `options`; otherwise suggest the closest match."""
    options = list(options)
    if isinstance(value, str) and value in options:
        return value
    raise ValueError(f"unknown {name} {value!r}: {suggest_choice(value, options)}")


def suggest_choice(value: object, options: list[str]) -> str:
    """Return a hint that names the option closest to `value`, or else all `options`."""
    matches = difflib.get_close_matches(str(value), options, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(options)}"


def validate_finite(name: str, value: ArrayLike) -> Array:
    """Return `value` as a finite float64 array of the same shape, with times in seconds."""
    try:
        array = np.asarray(convert_times(value))
        if np.iscomplexobj(array):
            raise TypeError("complex numbers")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers ({error})") from None
    is_invalid = ~np.isfinite(np.atleast_1d(array))
    if is_invalid.any():
        row = np.argwhere(is_invalid)[0, 0]
        raise ValueError(f"{name} holds NaN or infinity, first in row {row} (NaT counts as NaN)")
    return array


def validate_points(name: str, value: ArrayLike, dim: int | None = None) -> Array:
    """Return (n,) or (n, d) input as a contiguous (n, d) array, with d = `dim` if that is given."""
    x = validate_finite(name, value)
    if x.ndim == 1:
        x = x[:, None]
    if x.ndim != 2 or x.shape[1] == 0:
        raise ValueError(f"{name} must have shape (n,) or (n, d), not {x.shape}")
    if dim is not None and x.shape[1] != dim:
        raise ValueError(f"{name} must have {dim} column(s), not {x.shape[1]}")
    return np.require(x, requirements=["C", "W"])


def validate_data(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """Return a regression sample as arrays of shape (n, d) and (n,).

    A column of `x` that is constant up to rounding error is made exactly constant.
    """
    points, y = validate_points("x", x), validate_finite("y", y)
    row_count = len(points)
    if y.shape not in [(row_count,), (row_count, 1)]:
        raise ValueError(
            f"y must have shape ({row_count},) or ({row_count}, 1) like x, not {y.shape}"
        )
    validate_integer("the number of rows", row_count, 2, MAX_POINTS)
    is_float32 = [column.dtype == np.float32 for column in split_columns(x)]
    is_constant = find_constant_columns(points, is_float32)
    if is_constant.any():
        points = np.where(is_constant, points[0], points)
    return points, np.require(y.ravel(), requirements=["C", "W"])


def find_constant_columns(values: Array, is_float32: ArrayLike = False) -> NDArray[np.bool_]:
    """Return a mask of the columns of `values` that vary by rounding error only.

    `is_float32` marks the columns that were converted from single precision.
    """
    tolerance = np.where(is_float32, FLOAT32_TOLERANCE, FLOAT64_TOLERANCE)
    low, high = values.min(axis=0), values.max(axis=0)
    return high - tolerance * np.abs(high) <= low
