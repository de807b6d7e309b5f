"""The data, partitioned into the *leaves* of a k-d tree, each with a basis of its affine functions.

A ReLU unit is affine on every leaf that its breakpoints do not cross. `leaf_features.py` uses that
to compute exact inner products from a small fraction of the points. See
theory/sampler.md#inner-products.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.numerics.simd import LANES

MIN_LEAF_COUNT = 16  # fewer leaves save less than their overhead; a multiple of LANES
MIN_LEAVES_PER_AXIS = 2.5  # with fewer, a unit crosses nearly every leaf
MIN_POINTS_PER_TERM = 10  # in a leaf, for each of the d + 1 terms of an affine function
MIN_RELATIVE_SINGULAR_VALUE = 1e-13  # a direction with less spread is omitted from a leaf's basis


class LeafData(NamedTuple):
    """M leaves of P points each, stored consecutively. A padding point is zero in every array.

    The *rank* of the bases is d + 1, or 0 if the data are a single leaf.

    Attributes
    ----------
    inputs : (d + 1, M P)
        The constant 1 and the coordinates of x.
    y : (M P,)
    basis : (rank, M P)
        On each leaf, orthonormal functions that span the affine ones.
    transform : (rank, d + 1, M)
        Maps the intercept and slopes of an affine function to its coefficients in a leaf's basis.
    centre, radius : (d, M)
        The midpoint and half the extent of each leaf's bounding box.
    y_coefficients : (rank, M)
    y_squares : float
        The sum of y^2.
    point_count, leaf_size : int
        n and P.
    """

    inputs: Array
    y: Array
    basis: Array
    transform: Array
    centre: Array
    radius: Array
    y_coefficients: Array
    y_squares: float
    point_count: int
    leaf_size: int


def select_leaf_count(n: int, dim: int) -> int:
    """Return the power of 2 that about minimises the cost of an inner product."""
    count = min(math.sqrt(n) * (0.5 if dim == 1 else 2.0), n / (MIN_POINTS_PER_TERM * (dim + 1)))
    if count < max(MIN_LEAF_COUNT, MIN_LEAVES_PER_AXIS**dim):
        return 1
    return 2 ** int(math.log2(count))


def _partition_points(x: Array, leaf_count: int) -> list[IntArray]:
    """Return the row indices of each leaf. Each split halves a node along its longest side."""
    extent, nodes = np.ptp(x, axis=0), [np.arange(len(x))]
    scaled = x / np.where(extent > 0, extent, 1.0)
    while len(nodes) < leaf_count:
        parents, nodes = nodes, []
        for rows in parents:
            points, middle = scaled[rows], len(rows) // 2
            order = np.argpartition(points[:, np.ptp(points, axis=0).argmax()], middle)
            nodes += np.split(rows[order], [middle])
    return nodes


def build_leaves(x: Array, y: Array, leaf_count: int | None = None) -> LeafData:
    """Partition x, of shape (n, d), and y, of shape (n,).

    `leaf_count` is 1, or a power of 2 from MIN_LEAF_COUNT to n. The default is the fastest.
    """
    (n, dim), leaf_count = x.shape, leaf_count or select_leaf_count(*x.shape)
    leaf_size = LANES * math.ceil(n / (LANES * leaf_count))
    inputs, response = np.zeros((leaf_count, leaf_size, dim + 1)), np.zeros((leaf_count, leaf_size))
    low, high = np.empty((2, leaf_count, dim))
    for leaf, rows in enumerate(_partition_points(x, leaf_count)):
        inputs[leaf, : len(rows), 0], inputs[leaf, : len(rows), 1:] = 1.0, x[rows]
        response[leaf, : len(rows)], low[leaf], high[leaf] = y[rows], x[rows].min(0), x[rows].max(0)
    centre, radius = (low + high) / 2, (high - low) / 2

    basis = np.zeros((leaf_count, leaf_size, 0))
    if leaf_count > 1:
        local = inputs.copy()  # in coordinates from -1 to 1, where the SVD is well conditioned
        local[..., 1:] -= inputs[..., :1] * centre[:, None]
        local[..., 1:] /= np.where(radius > 0, radius, 1.0)[:, None]
        basis, values, _ = np.linalg.svd(local, full_matrices=False)
        basis *= (values > MIN_RELATIVE_SINGULAR_VALUE * values[:, :1])[:, None] * inputs[..., :1]
    arrays = (
        inputs.reshape(-1, dim + 1).T,
        response.ravel(),
        basis.reshape(leaf_count * leaf_size, basis.shape[2]).T,
        np.einsum("lpr,lpt->rtl", basis, inputs),
        centre.T,
        radius.T,
        np.einsum("lpr,lp->rl", basis, response),
    )
    return LeafData._make((*map(np.ascontiguousarray, arrays), float(y @ y), n, leaf_size))
