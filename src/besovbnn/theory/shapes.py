"""Symmetric densities of unit scale, evaluated from log z so that z may be 1e-1000 or 1e1000."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from besovbnn.numerics.arrays import Array
from besovbnn.theory.quadrature import compute_log_integral
from besovbnn.validation import validate_choice, validate_positive

LOG_2 = math.log(2)


def exp(value: ArrayLike) -> Array:
    """Return e^value, overflowing to infinity without a warning."""
    with np.errstate(over="ignore"):
        return np.exp(np.asarray(value, dtype=float))


class Shape(ABC):
    """The density of a symmetric random variable Z of unit scale.

    `log_pdf` and `log_tail` correspond to SciPy's `logpdf` and two-sided `logsf`, but take log z.
    They return NaN where the value cannot be computed.
    """

    name: str
    is_decreasing = True  # on z > 0
    is_bounded = False  # if so, the support is [-1, 1]
    log_jump = math.inf  # log z at the first discontinuity; -inf for a pole
    is_numerical = False  # whether the three attributes above were determined numerically

    @abstractmethod
    def log_pdf(self, log_z: Array) -> Array:
        """Return the log-density at z."""

    @abstractmethod
    def log_tail(self, log_z: float) -> float:
        """Return log P(|Z| > z)."""

    def compute_log_exponent(self, log_z: float) -> float:
        """Return log(-log) of the density and the tail, for z at which their logs overflow."""
        return math.inf if self.is_bounded else math.nan


class NormalShape(Shape):
    """The standard normal density."""

    name = "gaussian"

    def log_pdf(self, log_z: Array) -> Array:
        return -exp(2 * log_z - LOG_2) - math.log(2 * math.pi) / 2

    def log_tail(self, log_z: float) -> float:
        z = float(exp(log_z))
        if z < 1:
            return math.log1p(-math.erf(z / math.sqrt(2)))
        return LOG_2 + float(special.log_ndtr(-z))

    def compute_log_exponent(self, log_z: float) -> float:
        return 2 * log_z - LOG_2


class LaplaceShape(Shape):
    """The density exp(-|z|) / 2."""

    name = "laplace"

    def log_pdf(self, log_z: Array) -> Array:
        return -exp(log_z) - LOG_2

    def log_tail(self, log_z: float) -> float:
        return -float(exp(log_z))

    def compute_log_exponent(self, log_z: float) -> float:
        return log_z


class UniformShape(Shape):
    """The uniform density on [-1, 1]."""

    name = "uniform"
    is_bounded = True
    log_jump = 0.0

    def log_pdf(self, log_z: Array) -> Array:
        return np.where(log_z <= 0, -LOG_2, -math.inf)

    def log_tail(self, log_z: float) -> float:
        if log_z >= 0:
            return -math.inf
        return math.log(-math.expm1(log_z)) if log_z > -1 else math.log1p(-math.exp(log_z))


@dataclass
class StudentShape(Shape):
    """Student's t density with `df` degrees of freedom."""

    df: float

    def __post_init__(self) -> None:
        self.df = validate_positive("df", self.df)
        self.name = f"student_t({self.df:g})"

    def log_pdf(self, log_z: Array) -> Array:
        log_df = math.log(self.df)
        log_normaliser = -special.betaln(self.df / 2, 0.5) - log_df / 2
        return log_normaliser - (self.df + 1) / 2 * np.logaddexp(0, 2 * log_z - log_df)

    def log_tail(self, log_z: float) -> float:
        if 2 * log_z - math.log(self.df) > 40:  # the tail is 2 z g(z) / df to rounding error
            return float(self.log_pdf(np.array(log_z))) + log_z + math.log(2 / self.df)
        z = math.exp(log_z)
        tail = 2 * float(special.stdtr(self.df, -z))
        if tail > 1e-290:
            return math.log(tail)
        return LOG_2 + compute_log_integral(lambda t: self.log_pdf(np.log(t)), z)


class HorseshoeShape(Shape):
    """The density of a standard normal variable times an independent Cauchy variable."""

    name = "horseshoe"
    log_jump = -math.inf

    def log_pdf(self, log_z: Array) -> Array:
        """The density is e^x E1(x) / sqrt(2 pi^3) with x = z^2 / 2."""
        log_x = 2 * log_z - LOG_2
        x = np.exp(np.clip(log_x, -40, 6))
        series = [(-1) ** k * math.factorial(k) for k in range(8)]
        inverse = np.exp(-np.maximum(log_x, 6))
        small_x_value = np.log(-np.euler_gamma - np.minimum(log_x, -40))
        large_x_value = np.log(np.polynomial.polynomial.polyval(inverse, series)) - log_x
        value = np.select(
            [log_x < -40, log_x > 6], [small_x_value, large_x_value], x + np.log(special.exp1(x))
        )
        return value - math.log(2 * math.pi**3) / 2

    def log_tail(self, log_z: float) -> float:
        """The tail is the mean of (2/pi) arctan(|N|/z) over a standard normal N."""
        if log_z > 20:
            return 1.5 * math.log(2 / math.pi) - log_z
        # The trapezoid rule in log |N| converges geometrically for this analytic integrand.
        magnitudes = np.exp(np.linspace(-40, 3, 431))
        weights = magnitudes * np.exp(-(magnitudes**2) / 2)
        mean = np.average(np.arctan2(magnitudes, math.exp(log_z)), weights=weights)
        return min(math.log(2 / math.pi * mean), 0.0)


class TruncatedShape(Shape):
    """The shape `base` conditioned on |Z| <= e^log_cutoff, and rescaled to the support [-1, 1]."""

    is_bounded = True

    def __init__(self, base: Shape, log_cutoff: float) -> None:
        self.base, self.log_cutoff, self.name = base, log_cutoff, f"truncated {base.name}"
        self.log_mass = self._compute_log_base_mass(-math.inf)
        # A jump whose height underflows float64 is ignored.
        self.log_jump = 0.0 if exp(self.log_pdf(np.array(0.0))) > 0 else math.inf

    def log_pdf(self, log_z: Array) -> Array:
        values = self.base.log_pdf(log_z + self.log_cutoff) + self.log_cutoff - self.log_mass
        return np.where(log_z <= 0, values, -math.inf)

    def log_tail(self, log_z: float) -> float:
        if log_z >= 0:
            return -math.inf
        return min(self._compute_log_base_mass(log_z) - self.log_mass, 0.0)

    def _compute_log_base_mass(self, log_z: float) -> float:
        """Return log P(z < |Z| / cutoff <= 1) for Z from `base`."""
        if self.log_cutoff < 0:  # both tails may be near 1, so that their difference cancels
            limits = exp([log_z + self.log_cutoff, self.log_cutoff]).tolist()
            return LOG_2 + compute_log_integral(lambda t: self.base.log_pdf(np.log(t)), *limits)
        log_tails = [self.base.log_tail(log_t + self.log_cutoff) for log_t in (log_z, 0.0)]
        return float(special.logsumexp(log_tails, b=[1, -1]))


SHAPE_NAMES = ("gaussian", "laplace", "student_t", "cauchy", "horseshoe", "uniform")


def create_shape(name: str, df: float = 3.0) -> Shape:
    """Return the shape for one of SHAPE_NAMES. `df` applies only to Student's t."""
    return {
        "gaussian": NormalShape(),
        "laplace": LaplaceShape(),
        "student_t": StudentShape(df),
        "cauchy": StudentShape(1.0),
        "horseshoe": HorseshoeShape(),
        "uniform": UniformShape(),
    }[validate_choice("density", name, SHAPE_NAMES)]
