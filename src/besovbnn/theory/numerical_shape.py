"""A shape given only by a log-density function, whose properties are determined numerically."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from besovbnn.numerics.arrays import Array
from besovbnn.theory.quadrature import MAX_LOG_ARGUMENT, compute_log_integral
from besovbnn.theory.shapes import LOG_2, Shape, exp

TOLERANCE = 1e-6  # smaller asymmetries, increases, jumps and errors in the mass count as rounding
# A function that stops being finite where log(t g(t)) is below this has underflowed or overflowed.
NEGLIGIBLE_LOG_MASS = -60.0
SUBNORMAL_LOG_RANGE = (-760.0, -700.0)  # where log(pdf(t)) is finite but has lost precision


class NumericalShape(Shape):
    """The shape of z = t / `scale`, where `function` maps t to log g(t).

    `support_end` is the declared upper end of the support. Raises ValueError if `function` is NaN,
    is not symmetric, or does not integrate to 1.
    """

    is_numerical = True

    def __init__(
        self, function: Callable[..., Any], name: str, support_end: float = math.inf
    ) -> None:
        self.function, self.name = function, name
        self.max_log_density = math.inf  # finite if values near a pole are clipped
        t = exp(np.linspace(-MAX_LOG_ARGUMENT, MAX_LOG_ARGUMENT, 5601))
        values = self._evaluate_array(t)
        self._validate_symmetry(t, values)
        finite = np.isfinite(values)
        if not finite.any():
            raise ValueError(f"the log-density {name} is NaN or infinite everywhere")
        # Refine the grid around the mode of log |t|, and drop the points above `max_t`.
        typical_t = t[finite][np.argmax(values[finite] + np.log(t[finite]))]
        self.max_t, self.is_bounded = self._find_upper_limit(t, values, support_end)
        t = np.union1d(t, typical_t * exp(np.linspace(-8, 4, 2401)))
        t = np.append(t[t < self.max_t], self.max_t)
        values = self._evaluate_array(t)
        self._validate_symmetry(t, values)
        if np.isnan(values).any():
            raise ValueError(f"the log-density {name} is NaN at t = {t[np.isnan(values)][0]:.3g}")

        end_values = self._evaluate_array(np.array([0.0, np.nextafter(self.max_t, math.inf)]))
        if has_pole := math.inf in values or math.inf in end_values:
            self.max_log_density = float(values[np.isfinite(values)].max())
            values = np.minimum(values, self.max_log_density)
        self.is_decreasing = not _is_greater(values[1:], np.minimum.accumulate(values)[:-1]).any()
        self._validate_total_mass()

        jump = self._find_first_jump(t, values)
        near_end, at_end = self._evaluate_array(self.max_t * np.array([1 - 1e-9, 1]))
        self.is_zero_at_end = self.is_bounded and near_end - at_end > 1e-3
        if self.is_bounded and not self.is_zero_at_end:
            jump = min(jump, self.max_t)
        # Scaling a jump to z = 1 lets it compare equal to a bound B despite rounding.
        unbounded_scale = jump if math.isfinite(jump) else float(typical_t)
        self.scale = self.max_t if self.is_bounded else unbounded_scale
        self.log_jump = -math.inf if has_pole else math.log(jump) - math.log(self.scale)

    def log_pdf(self, log_z: Array) -> Array:
        t = self.scale * exp(log_z)
        values = self._evaluate_array(np.atleast_1d(np.minimum(t, self.max_t))).reshape(t.shape)
        is_outside = t >= self.max_t if self.is_zero_at_end else t > self.max_t
        outside_value = -math.inf if self.is_bounded else math.nan
        return np.where(is_outside, outside_value, values + math.log(self.scale))

    def log_tail(self, log_z: float) -> float:
        t = self.scale * float(exp(log_z))
        if t >= self.max_t:
            return -math.inf if self.is_bounded else math.nan
        value = LOG_2 + compute_log_integral(self._evaluate_array, t, self.max_t)
        if self.is_bounded:
            return min(value, 0.0)
        # t g(t) at `max_t` estimates the mass that the integral omits.
        log_omitted = float(self._evaluate_array(np.array([self.max_t]))[0]) + math.log(self.max_t)
        return min(value, 0.0) if value > log_omitted + 25 else math.nan

    def _evaluate_array(self, t: Array) -> Array:
        """Return log g(t), calling `function` once per element if it is not vectorised."""
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            with contextlib.suppress(TypeError, ValueError):
                values = np.asarray(self.function(t), dtype=float)
                if values.shape == t.shape:
                    return np.minimum(values, self.max_log_density)
            return np.minimum(list(map(self._evaluate_scalar, t.tolist())), self.max_log_density)

    def _evaluate_scalar(self, t: float) -> float:
        try:
            return float(self.function(t))
        except (ArithmeticError, ValueError):  # `math` raises where NumPy returns NaN or infinity
            return math.nan
        except TypeError as error:
            raise ValueError(
                f"the log-density {self.name} must map t to a number ({error})"
            ) from None

    def _find_upper_limit(self, t: Array, values: Array, support_end: float) -> tuple[float, bool]:
        """Return the largest t with an accurate log g(t), and whether the support ends there."""
        last = int(np.flatnonzero(np.isfinite(values))[-1])
        low, high = t[last], t[min(last + 1, len(t) - 1)]
        for _ in range(12):  # after 12 subdivisions by 33, low and high are adjacent floats
            grid = np.linspace(low, high, 34)
            last = int(np.flatnonzero(np.isfinite(self._evaluate_array(grid)))[-1])
            low, high = grid[last], grid[min(last + 1, 33)]
        near_end, at_end, outside = self._evaluate_array(np.array([0.9 * low, low, high]))
        has_mass_at_end = high > low and near_end + math.log(low) > NEGLIGIBLE_LOG_MASS
        if has_mass_at_end and math.isnan(outside):
            raise ValueError(
                f"the log-density {self.name} is NaN at t = {high:.3g}: use -inf outside a support"
            )
        is_bounded = bool(has_mass_at_end or math.isclose(low, support_end))
        log_min, log_max = SUBNORMAL_LOG_RANGE
        if not is_bounded and log_min < at_end < log_max and (values > log_max).any():
            low = t[values > log_max][-1]
        return float(low), is_bounded

    def _validate_symmetry(self, t: Array, values: Array) -> None:
        mirrored = self._evaluate_array(-t)
        log_mass = np.fmax(values, mirrored) + np.log(t)
        has_mass = log_mass > NEGLIGIBLE_LOG_MASS
        if (is_nan := has_mass & np.isnan(mirrored) & ~np.isnan(values)).any():
            raise ValueError(f"the log-density {self.name} is NaN at t = {-t[is_nan][-1]:.3g}")
        # The last point is skipped, because the two ends of a support are rounded differently.
        differs = (has_mass & _is_different(values, mirrored))[:-1]
        if differs.any():
            index = np.argmax(np.where(differs, log_mass[:-1], -np.inf))
            raise ValueError(
                f"the density {self.name} is not symmetric: log g is {values[index]:.6g} at "
                f"t = {t[index]:.3g} and {mirrored[index]:.6g} at -t"
            )

    def _validate_total_mass(self) -> None:
        log_mass = LOG_2 + compute_log_integral(self._evaluate_array, 0.0, self.max_t)
        if abs(log_mass) > TOLERANCE:
            raise ValueError(f"the density {self.name} integrates to {exp(log_mass):.7g}, not 1")
        # A density that is not decreasing fails the conditions whatever its mass.
        if math.isnan(log_mass) and self.is_decreasing:
            raise ValueError(
                f"the density {self.name} does not integrate to 1 between 1e-304 and 1e304"
            )

    def _find_first_jump(self, t: Array, values: Array) -> float:
        """Return the smallest t at which log g is discontinuous, or infinity.

        Each grid interval is bisected towards its larger change in log g. A change that remains
        between adjacent floats is a jump.
        """
        low, high, left, right = t[:-1], t[1:], values[:-1], values[1:]
        for _ in range(54):
            differs = _is_different(left, right)
            if not differs.any():
                return math.inf
            low, high, left, right = low[differs], high[differs], left[differs], right[differs]
            middle = (low + high) / 2
            centre = self._evaluate_array(middle)
            with np.errstate(invalid="ignore"):
                is_left = np.nan_to_num(abs(left - centre)) > np.nan_to_num(abs(centre - right))
            low, left = np.where(is_left, low, middle), np.where(is_left, left, centre)
            high, right = np.where(is_left, middle, high), np.where(is_left, centre, right)
        # Rounding causes spurious jumps where g decreases to zero at the end of its support.
        return float(low[low < self.max_t * (1 - 1e-6)].min(initial=math.inf))


def _is_greater(first: Array, second: Array) -> NDArray[np.bool_]:
    """Return where `first` exceeds `second` by more than TOLERANCE, absolute or relative."""
    with np.errstate(invalid="ignore", over="ignore"):
        return first - second > TOLERANCE * np.maximum(1, np.minimum(abs(first), abs(second)))


def _is_different(first: Array, second: Array) -> NDArray[np.bool_]:
    return _is_greater(first, second) | _is_greater(second, first)
