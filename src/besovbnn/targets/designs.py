"""Designs: the points of the unit cube at which a target is observed."""

from __future__ import annotations

import math

import numpy as np

from besovbnn.numerics.arrays import Array
from besovbnn.theory.spaces import MAX_DIM
from besovbnn.validation import MAX_POINTS, validate_choice, validate_integer

DESIGNS = ("uniform", "grid", "nonuniform")


def sample_design(kind: str, n: int, dim: int, rng: np.random.Generator | int) -> Array:
    """Draw n points of [0,1]^dim.

    Parameters
    ----------
    kind : {"uniform", "nonuniform", "grid"}
        "uniform" points are independent and uniform. "nonuniform" points have independent
        coordinates of density 1/2 + t. "grid" points are the cell centres of a regular grid whose
        sides differ by at most one; if no such grid has n cells, they are a random subset of the
        next larger one.
    n : int
        The number of points, at most 2^24.
    dim : int
        The dimension, at most 64.
    rng : numpy.random.Generator or int
        A generator or a seed.

    Returns
    -------
    ndarray of shape (n, dim)

    Raises
    ------
    ValueError
        If an argument is out of range, or a grid has dim > 1 and n < 2^dim.
    """
    validate_choice("design", kind, DESIGNS)
    n = validate_integer("n", n, 1, MAX_POINTS)
    dim = validate_integer("dim", dim, 1, MAX_DIM)
    rng = np.random.default_rng(rng)
    if kind == "grid":
        return _sample_grid(n, dim, rng)
    uniform = rng.random((n, dim))
    return uniform if kind == "uniform" else np.sqrt(0.25 + 2 * uniform) - 0.5


def _sample_grid(n: int, dim: int, rng: np.random.Generator) -> Array:
    if dim > 1 and n < 2**dim:
        raise ValueError(f"n must be at least 2^{dim} for a grid in {dim} dimensions, not {n}")
    sides = [max(1, int(n ** (1 / dim)) - 1)] * dim
    while math.prod(sides) < n:
        sides[sides.index(min(sides))] += 1
    cells = np.arange(math.prod(sides))
    if len(cells) > n:
        cells = np.sort(rng.choice(cells, n, replace=False))
    return (np.column_stack(np.unravel_index(cells, sides)) + 0.5) / sides


def build_quadrature_points(dim: int) -> Array:
    """Return fixed points of equal weight, of shape (m, dim), for means and maxima on the cube."""
    if dim <= 3:
        return sample_design("grid", 2**18, dim, 0)
    return sample_design("uniform", 2**16, dim, 0)
