"""The `Target` type, and targets built from a callable or by embedding another target."""

from __future__ import annotations

__lazy_modules__ = ["scipy.fft", "scipy.special"]

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import idct
from scipy.special import ndtr

from besovbnn.numerics.arrays import Array
from besovbnn.targets.designs import build_quadrature_points
from besovbnn.theory.spaces import MAX_DIM, Besov
from besovbnn.validation import (
    validate_finite,
    validate_integer,
    validate_points,
    validate_positive,
)

type Function = Callable[[Array], Array]

# Inflates a maximum over finitely many points, which underestimates the supremum.
SUP_NORM_FACTOR = 1.05


@dataclass(frozen=True, eq=False)
class Target:
    """A true regression function f0 on [0,1]^dim.

    Attributes
    ----------
    function : callable
        Maps the active coordinates, of shape (n, k), to values of shape (n,), without validation.
    name : str
        The label in figures.
    dim : int
        The dimension of the domain.
    space : Besov or None
        The space that f0 is claimed to lie in, as a function of its active coordinates. For an
        embedded target, `space.dim` is less than `dim`.
    sup_norm : float
        An upper bound on |f0|: the theorem's F.
    extremal : bool
        Whether f0 is a worst case of `space`, so that no estimator should beat the minimax rate.
    coordinates : tuple of int or None
        The indices of the active coordinates, on which f0 depends. None means all of them.
    directions : ndarray of shape (k, dim), or None
        Orthonormal rows a. If given, the active coordinates are Phi(sqrt(12) a . (x - 1/2)).
    """

    function: Function = field(repr=False)
    name: str
    dim: int
    space: Besov | None
    sup_norm: float
    extremal: bool = False
    coordinates: tuple[int, ...] | None = None
    directions: Array | None = field(default=None, repr=False)

    def __call__(self, x: ArrayLike) -> Array:
        """Evaluate f0.

        Parameters
        ----------
        x : array_like of shape (n, dim), or (n,) if dim is 1

        Returns
        -------
        ndarray of shape (n,)

        Raises
        ------
        ValueError
            If `x` has another shape, is not finite, or lies outside the unit cube.
        """
        x = validate_points("x", x, self.dim)
        if x.size and (x.min() < 0 or x.max() > 1):
            raise ValueError(f"x must lie in [0, 1], but ranges from {x.min():g} to {x.max():g}")
        if self.directions is not None:
            # The projections of a uniform x are nearly normal, so Phi makes them nearly uniform.
            return self.function(ndtr(12**0.5 * (x - 0.5) @ self.directions.T))
        return self.function(x if self.coordinates is None else x[:, self.coordinates])

    @property
    def intrinsic(self) -> Target:
        """The target as a function of only the coordinates that it depends on."""
        if self.directions is not None:
            return replace(self, dim=len(self.directions), directions=None)
        if self.coordinates is None:
            return self
        return replace(self, dim=len(self.coordinates), coordinates=None)


def function_target(
    function: Callable[[Array], ArrayLike],
    dim: int = 1,
    space: Besov | None = None,
    name: str = "function",
    *,
    standardise: bool = False,
    sup_norm: float | None = None,
) -> Target:
    """Wrap a vectorised function as a target.

    Parameters
    ----------
    function : callable
        Maps an array of shape (n, dim) to one of shape (n,) or (n, 1).
    dim : int
        The dimension of the domain [0,1]^dim.
    space : Besov, optional
        The space that the function is claimed to lie in. It is not verified here.
    name : str
        The label in figures.
    standardise : bool
        Whether to shift and scale the function to mean 0 and variance 1 on the cube.
    sup_norm : float, optional
        A bound on |function| before standardisation. The default is the maximum over a fine set of
        points, plus 5%.

    Returns
    -------
    Target

    Raises
    ------
    ValueError
        If `space` has another dimension, or if the values have the wrong shape, are not finite,
        exceed `sup_norm`, or are constant and `standardise` is true.
    """
    if not callable(function):
        raise ValueError(f"function must be callable, not {function!r}")
    dim = validate_integer("dim", dim, 1, MAX_DIM)
    if space is not None and (not isinstance(space, Besov) or space.dim != dim):
        raise ValueError(f"space must be a Besov space with dim = {dim}, not {space!r}")
    values = _evaluate_scaled(function, 0.0, 1.0, build_quadrature_points(dim))
    mean, sd = (float(values.mean()), float(values.std())) if standardise else (0.0, 1.0)
    if standardise and sd <= 1e-12 * abs(mean):
        raise ValueError("function is constant, so it cannot be standardised")
    if sup_norm is None:
        bound = SUP_NORM_FACTOR * float(np.abs(values - mean).max())
    elif validate_positive("sup_norm", sup_norm) < (maximum := np.abs(values).max()):
        raise ValueError(f"sup_norm is {sup_norm:g}, but the function reaches {maximum:g}")
    else:
        bound = sup_norm + abs(mean)
    return Target(partial(_evaluate_scaled, function, mean, sd), name, dim, space, bound / sd)


def _evaluate_scaled(
    function: Callable[[Array], ArrayLike], mean: float, sd: float, x: Array
) -> Array:
    values = validate_finite("the function's value", function(x))
    if values.shape not in [(len(x),), (len(x), 1)]:
        raise ValueError(f"function must map shape {x.shape} to ({len(x)},), not {values.shape}")
    return (values.ravel() - mean) / sd


def embedded_target(
    target: Target, dim: int, coordinates: Sequence[int] | None = None, *, oblique: bool = False
) -> Target:
    """Embed a target in a higher dimension, as a function of some coordinates or directions.

    Parameters
    ----------
    target : Target
    dim : int
        The dimension of the new domain, from the target's intrinsic dimension to 64.
    coordinates : sequence of int, optional
        The zero-based indices of the active coordinates. The default is the first ones.
    oblique : bool
        Whether the target varies along oblique directions instead, so that it depends on every
        coordinate. They are the first vectors of the cosine basis, starting with the diagonal.

    Returns
    -------
    Target
        It has the same `space`, so rates and network sizes follow the intrinsic dimension.

    Raises
    ------
    ValueError
        If `dim` is out of range, or `coordinates` is not one distinct index per active coordinate,
        or is given with `oblique`.
    """
    target = target.intrinsic
    dim = validate_integer("dim", dim, target.dim, MAX_DIM)
    if oblique:
        if coordinates is not None:
            raise ValueError("coordinates does not apply to an oblique target")
        directions = idct(np.eye(target.dim, dim), norm="ortho")
        name = f"{target.name}, oblique in d = {dim}"
        return replace(target, name=name, dim=dim, directions=directions)
    coordinates = range(target.dim) if coordinates is None else coordinates
    indices = tuple(validate_integer("coordinates", index, 0, dim - 1) for index in coordinates)
    if not len(indices) == len(set(indices)) == target.dim:
        raise ValueError(f"coordinates must be {target.dim} distinct indices, not {list(indices)}")
    return replace(target, name=f"{target.name} in d = {dim}", dim=dim, coordinates=indices)
