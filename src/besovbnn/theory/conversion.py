"""Convert a prior, a SciPy distribution, a mixture or a log-density function to a `Density`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from besovbnn.theory.densities import Component, Density
from besovbnn.theory.numerical_shape import TOLERANCE, NumericalShape
from besovbnn.theory.shapes import NormalShape, Shape, TruncatedShape, UniformShape, create_shape
from besovbnn.validation import validate_positive

# SciPy's tail probabilities underflow, so these families use the closed forms in `shapes`.
SHAPE_NAME_BY_SCIPY_TYPE = {
    type(stats.norm): "gaussian",
    type(stats.laplace): "laplace",
    type(stats.t): "student_t",
    type(stats.cauchy): "cauchy",
}
# SciPy does not export the classes of its transformed random variables.
AFFINE_TYPE = type(2 * stats.Normal())
TRUNCATED_TYPE = type(stats.truncate(stats.Uniform(a=0, b=1), 0, 1))


class LocationScale(NamedTuple):
    """The distribution of loc + scale Z, where Z has the density `shape`."""

    shape: Shape
    loc: float
    scale: float


def is_density_family(g: Any, n: int = 1000) -> bool:
    """Return whether `g` maps a sample size, such as `n`, to a density instead of t to log g(t)."""
    if not callable(g) or hasattr(g, "logpdf"):
        return False
    # A log-density may overflow at t = n, or accept only arrays. Its errors are reported later.
    for argument in (n, 1e-300, np.ones(1)):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            value = g(argument)
            return not (np.isscalar(value) or isinstance(value, np.ndarray))
    return True


def convert_to_density(g: Any) -> Density:
    """Convert a shrinkage prior, a SciPy distribution, [(weight, g), ...] or t -> log g(t)."""
    if isinstance(density := getattr(g, "density", g), Density):
        return density
    if isinstance(g, stats.Mixture):
        try:
            pairs = zip(g.weights, g.components, strict=True)
            return _convert_mixture([(weight, part) for weight, part in pairs if weight > 0])
        except ValueError:  # a mixture of asymmetric components may be symmetric
            return _convert_log_density(g.logpdf, "mixture", float(g.support()[1]))
    if isinstance(g, list | tuple):
        return _convert_mixture(g)
    if hasattr(g, "logpmf") and not hasattr(g, "logpdf"):
        raise ValueError("g must be a continuous distribution, not a discrete one")
    if hasattr(g, "logpdf") and hasattr(g, "support"):
        return _convert_scipy_distribution(g)
    if callable(g):
        return _convert_log_density(g, getattr(g, "__name__", "g").replace("<lambda>", "g"))
    raise ValueError(
        "g must be a shrinkage prior, a frozen SciPy distribution, a list of (weight, g), a "
        f"log-density or a function of n that gives one of these, not {type(g).__name__}"
    )


def _convert_log_density(function: Any, name: str, support_end: float = math.inf) -> Density:
    shape = NumericalShape(function, name, support_end)
    return Density.from_shape(shape, shape.scale)


def _convert_mixture(pairs: Sequence[Any]) -> Density:
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError("a mixture must be a list of (weight, g) pairs")
    weights = [validate_positive("a mixture weight", weight) for weight, _ in pairs]
    if abs((total := math.fsum(weights)) - 1) > TOLERANCE:
        raise ValueError(f"the mixture weights add up to {total:.7g}, so g does not integrate to 1")
    return Density(
        tuple(
            Component(shape, log_scale, log_weight + math.log(weight / total))
            for weight, (_, g) in zip(weights, pairs, strict=True)
            for shape, log_scale, log_weight in convert_to_density(g).components
        )
    )


def _convert_scipy_distribution(g: Any) -> Density:
    """Convert a frozen `rv_continuous`, or a random variable such as `2 * stats.Normal()`."""
    if isinstance(g, stats.rv_continuous | type):
        raise ValueError("g must be a frozen distribution: call it with its parameters")
    name = g.dist.name if hasattr(g, "dist") else str(g)
    with np.errstate(invalid="ignore"):
        support = np.asarray(g.support(), dtype=float)
    if support.size != 2:
        raise ValueError(f"the parameters of {name} must be single numbers, not arrays")
    if np.isnan(support).any():
        raise ValueError(f"the parameters of {name} are NaN or outside their range")
    low, high = support.ravel().tolist()
    if not math.isclose(-low, high, rel_tol=1e-14):
        raise ValueError(f"the density {name} is not symmetric: its support is [{low:g}, {high:g}]")
    closed_form = _find_closed_form(g)
    if closed_form is None:
        return _convert_log_density(g.logpdf, name, high)
    if closed_form.shape.is_bounded:
        return Density.from_shape(closed_form.shape, high)
    if closed_form.loc != 0:
        raise ValueError(f"the density {name} is not symmetric about 0: loc is {closed_form.loc}")
    return Density.from_shape(closed_form.shape, validate_positive("scale", closed_form.scale))


def _find_closed_form(g: Any) -> LocationScale | None:
    """Express a SciPy distribution through a closed-form shape, or return None.

    SciPy has no public accessor for the operand of a transformation (`_dist`), nor for the
    family that `make_distribution` wrapped (the object to which `_pdf_formula` is bound).
    """
    if isinstance(g, AFFINE_TYPE | TRUNCATED_TYPE):
        if (operand := _find_closed_form(g._dist)) is None:
            return None
        shape, loc, scale = operand
        if isinstance(g, AFFINE_TYPE):
            return LocationScale(shape, float(g.loc + g.scale * loc), float(abs(g.scale) * scale))
        return _truncate_closed_form(operand, *map(float, g.support()))
    if isinstance(g, stats.Normal):
        return LocationScale(NormalShape(), float(g.mu), float(g.sigma))
    is_frozen = hasattr(g, "dist")
    family = g.dist if is_frozen else getattr(getattr(g, "_pdf_formula", None), "__self__", None)
    if isinstance(g, stats.Uniform) or type(family) is type(stats.uniform):
        low, high = np.ravel(g.support()).tolist()
        return LocationScale(UniformShape(), low / 2 + high / 2, high / 2 - low / 2)
    if (shape_name := SHAPE_NAME_BY_SCIPY_TYPE.get(type(family))) is None:
        return None
    parameters = {"df": getattr(g, "df", 1), "loc": 0, "scale": 1}
    if is_frozen:
        names = ["df"] * g.dist.numargs + ["loc", "scale"]
        parameters |= dict(zip(names, g.args, strict=False)) | g.kwds
    df, loc, scale = map(float, parameters.values())
    shape = NormalShape() if df == math.inf else create_shape(shape_name, df)
    return LocationScale(shape, loc, scale)


def _truncate_closed_form(operand: LocationScale, low: float, high: float) -> LocationScale | None:
    """Restrict `operand` to [low, high]. Returns None if the result is not symmetric."""
    shape, loc, scale = operand
    half_width = high / 2 - low / 2
    if isinstance(shape, UniformShape):
        return LocationScale(shape, low / 2 + high / 2, half_width)
    if not math.isclose(loc - low, high - loc, rel_tol=1e-14):
        return None
    if math.isinf(half_width):
        return operand
    log_cutoff = math.log(half_width) - math.log(scale)
    return LocationScale(TruncatedShape(shape, log_cutoff), loc, half_width)
