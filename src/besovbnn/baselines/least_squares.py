"""Greedy least squares over sparse ReLU networks (theory/least_squares.md)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import lsq_linear

from besovbnn.baselines.relu import NetworkBuilder, NetworkSize, ReluNetwork, add_bias
from besovbnn.numerics.arrays import Array
from besovbnn.theory.spaces import Besov, Schedule
from besovbnn.validation import validate_data, validate_integer, validate_positive

RANDOM_DIRECTION_COUNT = 48
MAX_MATRIX_ENTRIES = 2**25  # 256 MB of float64


def compute_max_unit_count(size: Schedule | NetworkSize, n: int, dim: int) -> int:
    """Return the number of first-layer units that `size` allows, for x of shape (n, dim).

    Raises ValueError if `size` is invalid or the search would exceed MAX_MATRIX_ENTRIES.
    """
    validate_integer("depth", size.depth, 1, 50)
    if not 1 <= validate_positive("bound", size.bound) <= 1e6:
        raise ValueError(f"bound must lie between 1 and 1e6 for least squares, not {size.bound}")
    sparsity = validate_integer("sparsity", size.sparsity, size.depth + 6)
    width = validate_integer("width", size.width)
    max_unit_count = min(width, (sparsity - size.depth - 1) // 3, n - 1)
    column_count = max_unit_count + 6 * (1 if dim == 1 else dim + RANDOM_DIRECTION_COUNT)
    validate_integer("the least-squares matrix size", n * column_count, 1, MAX_MATRIX_ENTRIES)
    return max_unit_count


def sparse_least_squares(
    x: ArrayLike, y: ArrayLike, schedule: Besov | Schedule | NetworkSize, seed: int = 0
) -> ReluNetwork:
    """Fit a ReLU network of bounded depth, width, sparsity and parameter size by least squares.

    Forward selection adds the first-layer unit that most reduces the residual sum of squares
    after all output weights are refitted, until the width or the sparsity is exhausted. The
    result is in the class, but need not be the global minimiser.

    Parameters
    ----------
    x : array_like, shape (n,) or (n, d)
        Design points in the unit cube.
    y : array_like, shape (n,) or (n, 1)
        Responses.
    schedule : Besov, Schedule or NetworkSize
        The size limits. A space stands for `space.schedule(n)`.
    seed : int
        Seed of the candidate directions for d > 1.

    Returns
    -------
    ReluNetwork

    Raises
    ------
    ValueError
        If an argument is invalid, or the search needs more than 2^25 matrix entries.
    """
    x, y = validate_data(x, y)
    if x.min() < 0 or x.max() > 1:
        raise ValueError(f"x must lie in [0, 1], but ranges from {x.min():g} to {x.max():g}")
    size = schedule.schedule(len(x)) if isinstance(schedule, Besov) else schedule
    if not isinstance(size, Schedule | NetworkSize):
        raise ValueError(f"schedule must be a Besov space or a Schedule, not {schedule!r}")
    max_unit_count = compute_max_unit_count(size, *x.shape)
    directions = _sample_directions(x.shape[1], validate_integer("seed", seed, 0))
    hinge_sparsity = size.sparsity - size.depth - 1
    hinges, r_factor, projection = _select_hinges(x, y, directions, max_unit_count, hinge_sparsity)

    # Each deeper layer has one unit, which multiplies the sum of the hinges by B. An offset keeps
    # that unit's input positive, and the output bias subtracts it.
    bound, amplification = size.bound, size.bound ** (size.depth - 1)
    offset = bound if size.depth > 1 else 0.0
    limits = np.r_[bound * amplification, np.full(len(hinges), bound**2 * amplification)]
    centre = np.r_[-offset, np.zeros(len(hinges))]
    weights = lsq_linear(r_factor, projection, (centre - limits, centre + limits), "bvls").x
    weights = np.clip((weights - centre) * bound / limits, -bound, bound)

    builder = NetworkBuilder(x.shape[1])
    if not len(hinges):  # y is fitted by a constant
        hinges, weights = np.zeros((1, x.shape[1] + 1)), np.r_[weights, 0]
    (hidden,) = builder.add_layer(sparse.csr_array(bound * hinges))
    total = add_bias(sparse.csr_array(weights[None, 1:]) @ hidden, weights[0])
    for _ in range(size.depth - 1):
        total = bound * builder.add_layer(total)[0]
    return builder.build_network(total, [1.0], -offset)


def _sample_directions(dim: int, seed: int) -> Array:
    """Return the axes and, for d > 1, random rows of unit l1 norm with two or three non-zeros."""
    rng = np.random.default_rng(seed)
    vectors = np.zeros((RANDOM_DIRECTION_COUNT * (dim > 1), dim))
    for row in vectors:
        support = rng.choice(dim, rng.integers(2, min(dim, 3) + 1), replace=False)
        row[support] = rng.normal(size=len(support))
    return np.r_[np.eye(dim), vectors / np.abs(vectors).sum(axis=1, keepdims=True)]


def _select_hinges(
    x: Array, y: Array, directions: Array, max_unit_count: int, remaining_sparsity: int
) -> tuple[Array, Array, Array]:
    """Run forward selection on the hinges ReLU(direction @ x - knot), with knots at data points.

    Returns the (k, d + 1) weights and biases of the k selected hinges, and R and Q'y from the QR
    factorisation of their design matrix with an intercept.
    """
    n = len(x)
    order = np.argsort(-(directions @ x.T), axis=1)
    knots = np.take_along_axis(directions @ x.T, order, axis=1)
    gaps = -np.diff(knots, axis=1, prepend=knots[:, :1])

    def compute_inner_products(vector: Array) -> Array:
        """Return the inner product of `vector` with every hinge, by two cumulative sums."""
        ordered = vector[order]
        return np.cumsum(gaps * (np.cumsum(ordered, axis=1) - ordered), axis=1)

    sums = compute_inner_products(np.ones(n))
    # Each hinge's squared norm orthogonal to the basis, and its inner product with the residual.
    squared_norms = np.cumsum(gaps * (2 * sums - gaps * np.arange(n)), axis=1) - sums**2 / n
    correlations = compute_inner_products(y - y.mean())
    basis = np.empty((max_unit_count + 1, n))
    r_factor = np.zeros((len(basis), len(basis)))
    basis[0], r_factor[0, 0] = n**-0.5, n**0.5
    nonzero_counts = np.count_nonzero(directions, axis=1) + 2
    hinges: list[Array] = []
    for k in range(1, max_unit_count + 1):
        is_candidate = (squared_norms > 1e-13 * n) & (nonzero_counts <= remaining_sparsity)[:, None]
        reductions = correlations**2 / np.where(is_candidate, squared_norms, np.inf)
        row, column = np.unravel_index(reductions.argmax(), reductions.shape)
        if reductions[row, column] <= 1e-20 * (y @ y):
            break
        hinges.append(np.r_[directions[row], -knots[row, column]])
        remaining_sparsity -= nonzero_counts[row]
        vector = np.maximum(x @ directions[row] - knots[row, column], 0)
        for _ in range(2):  # hinges are nearly collinear, so Gram-Schmidt needs two passes
            coefficients = basis[:k] @ vector
            vector -= coefficients @ basis[:k]
            r_factor[:k, k] += coefficients
        r_factor[k, k] = np.linalg.norm(vector)
        basis[k] = vector / r_factor[k, k]
        overlaps = compute_inner_products(basis[k])
        squared_norms -= overlaps**2
        correlations -= overlaps * (basis[k] @ y)
    rank = len(hinges) + 1
    return np.reshape(hinges, (-1, x.shape[1] + 1)), r_factor[:rank, :rank], basis[:rank] @ y
