"""The density g of a shrinkage prior: a mixture of scaled shapes, represented in log space."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from besovbnn.numerics.arrays import Array
from besovbnn.theory.shapes import Shape, create_shape
from besovbnn.validation import validate_finite

# The end of a support may differ from the bound B by the rounding error of loc + scale * z.
SUPPORT_END_TOLERANCE = 1e-14


def format_exp(log_value: float) -> str:
    """Format e^log_value to three significant digits, even outside the float64 range."""
    if abs(log_value) < 700 or not math.isfinite(log_value):
        return f"{math.exp(log_value):.3g}"
    if abs(log_value) > 1e6:
        return f"exp({log_value:.4g})"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    return f"{10**fraction:.3g}e{exponent:+.0f}"


class Component(NamedTuple):
    """A mixture component: `shape` scaled by e^log_scale, with weight e^log_weight."""

    shape: Shape
    log_scale: float
    log_weight: float = 0.0

    def compute_log_z(self, log_t: ArrayLike) -> Array:
        """Return log(t / scale), the argument of the methods of `shape`."""
        log_z = np.asarray(log_t, dtype=float) - self.log_scale
        return np.where(np.abs(log_z) < SUPPORT_END_TOLERANCE, 0.0, log_z)


@dataclass(frozen=True)
class Density:
    """A density g that is symmetric about 0, with scales that may lie outside the float64 range.

    Methods that take `log_t` are evaluated at t = e^log_t, and return NaN where the value cannot
    be computed.

    Attributes
    ----------
    components : tuple of Component
        The `shape`, `log_scale` and `log_weight` of each mixture component.
    """

    components: tuple[Component, ...]

    @classmethod
    def from_shape(cls, shape: Shape, scale: float) -> Self:
        """Return the density with the one component `shape` at `scale`."""
        return cls((Component(shape, math.log(scale)),))

    @classmethod
    def named(cls, name: str, log_scale: float, df: float = 3.0) -> Self:
        """Create a standard density from the logarithm of its scale.

        Parameters
        ----------
        name : {"gaussian", "laplace", "student_t", "cauchy", "horseshoe", "uniform"}
        log_scale : float
            Natural logarithm of the scale. For "uniform", the scale is the half-width.
        df : float
            Degrees of freedom of "student_t".

        Returns
        -------
        Density

        Raises
        ------
        ValueError
            If `name` is unknown, `log_scale` is not finite or `df` is not positive.
        """
        log_scale = float(validate_finite("log_scale", log_scale))
        return cls((Component(create_shape(name, df), log_scale),))

    @classmethod
    def from_spike_and_slab(cls, spike: Component, slab: Component) -> Self:
        """Return the mixture of `slab`, at its weight, and `spike`, at the remaining weight."""
        return cls((spike._replace(log_weight=math.log1p(-math.exp(slab.log_weight))), slab))

    def __str__(self) -> str:
        return " + ".join(
            (f"{format_exp(part.log_weight)} " if len(self.components) > 1 else "")
            + f"{part.shape.name}(scale {format_exp(part.log_scale)})"
            for part in self.components
        )

    def log_density(self, theta: ArrayLike) -> Array:
        """Evaluate log g elementwise.

        Parameters
        ----------
        theta : array_like
            Parameter values of either sign.

        Returns
        -------
        ndarray, with the shape of `theta`

        Raises
        ------
        ValueError
            If `theta` is not finite.
        """
        with np.errstate(divide="ignore"):
            return self.log_pdf(np.log(np.abs(validate_finite("theta", theta))))

    def log_pdf(self, log_t: ArrayLike) -> Array:
        """Return log g(t), with the shape of `log_t`."""
        terms = [
            part.log_weight - part.log_scale + part.shape.log_pdf(part.compute_log_z(log_t))
            for part in self.components
        ]
        return _sum_in_log_space(terms)

    def log_tail(self, log_t: float) -> float:
        """Return the log of the mass outside [-t, t]."""
        terms = [
            part.log_weight + part.shape.log_tail(float(part.compute_log_z(log_t)))
            for part in self.components
        ]
        return float(_sum_in_log_space(terms))

    def compute_log_exponent(self, log_t: float) -> float:
        """Return log(-log) of g(t) and of the tail mass, for t at which their logs overflow."""
        exponents = [
            part.shape.compute_log_exponent(float(part.compute_log_z(log_t)))
            for part in self.components
        ]
        return float(np.min(exponents))

    def is_continuous(self, log_t: float) -> bool:
        """Return whether g, restricted to [-t, t], is continuous."""
        return all(part.shape.log_jump >= part.compute_log_z(log_t) for part in self.components)


def _sum_in_log_space(terms: ArrayLike) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.logaddexp.reduce(terms, axis=0))
