"""Compiled loops of kernel regression: weighted sums over a tree or a grid, and the local fit.

A site is a distinct row of x. Each fit solves normal equations with one row per regressor
(1, u_1, ..., u_d) and the right-hand side in the last column. The offsets u are divided by `unit`,
the smaller of the bandwidth and the range of x. For leave-one-out fits, `held_out[i]` is the site
from which fit i omits the response `y[i]`; it is -1 to omit nothing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.numerics.jit import jit

# In squared bandwidths. Beyond it, the kernel weight exp(-36) is below rounding error.
MAX_SQUARED_DISTANCE = 72.0
# This penalty reduces a local linear fit to a local mean along directions without variation.
RIDGE = 1e-12
LEAF_SIZE = 16


class SiteTree(NamedTuple):
    """The (sites, d) distinct rows `x`, with the observation count and the sum of y at each.

    `low` and `high` are the (nodes, d) bounding boxes of a binary tree in heap order, whose leaves
    are blocks of LEAF_SIZE consecutive sites.
    """

    x: Array
    counts: Array
    totals: Array
    low: Array
    high: Array


@jit
def _solve_normal_equations(system: Array, regressors: Array) -> tuple[float, float]:
    """Return the fit at `regressors`, and the smallest pivot divided by the total weight.

    Gaussian elimination reads only the upper triangle, and overwrites both arguments.
    """
    size = len(system)
    weight = system[0, 0]
    value, min_pivot = 0.0, 1.0
    for i in range(size):
        pivot = weight if i == 0 else max(system[i, i], 0.0) + RIDGE * weight
        min_pivot = min(min_pivot, pivot / weight)
        value += regressors[i] * system[i, size] / pivot
        for j in range(i + 1, size):
            factor = system[i, j] / pivot
            regressors[j] -= factor * regressors[i]
            for k in range(j, size + 1):
                system[j, k] -= factor * system[i, k]
    return value, min_pivot


@jit
def _find_neighbours(
    sites: SiteTree, point: Array, scales: Array, skip: int, found: IntArray, distances: Array
) -> tuple[int, int]:
    """Find the sites whose kernel weight is not negligible relative to the nearest site's.

    Fills `found` with their indices, omitting the site `skip`, and `distances` with their squared
    distances after multiplying by `scales`. Returns their count and the nearest one's position.
    """
    x, low, high = sites.x, sites.low, sites.high
    leaf_count = len(low) // 2
    count, nearest, min_distance = 0, 0, math.inf
    stack = np.empty(64, np.intp)
    stack[0], top = 1, 1
    while top:
        top -= 1
        node = stack[top]
        distance = 0.0
        for k in range(len(point)):
            gap = max(low[node, k] - point[k], point[k] - high[node, k], 0.0)
            distance += (gap * scales[k]) ** 2
        if distance > min_distance + MAX_SQUARED_DISTANCE or low[node, 0] > high[node, 0]:
            continue
        if node < leaf_count:
            imbalance = 0.0  # positive if the right child is nearer, so that it is visited first
            for k in range(len(point)):
                left = max(low[2 * node, k] - point[k], point[k] - high[2 * node, k], 0.0)
                right = max(low[2 * node + 1, k] - point[k], point[k] - high[2 * node + 1, k], 0.0)
                imbalance += (left - right) * scales[k]
            stack[top], stack[top + 1] = 2 * node + (imbalance <= 0), 2 * node + (imbalance > 0)
            top += 2
            continue
        first_site = (node - leaf_count) * LEAF_SIZE
        for site in range(first_site, min(first_site + LEAF_SIZE, len(x))):
            distance = 0.0
            for k in range(len(point)):
                distance += ((x[site, k] - point[k]) * scales[k]) ** 2
            if distance <= min_distance + MAX_SQUARED_DISTANCE and site != skip:
                if distance < min_distance:
                    nearest, min_distance = count, distance
                found[count], distances[count] = site, distance
                count += 1
    return count, nearest


@jit
def compute_direct_fits(
    sites: SiteTree,
    points: Array,
    bandwidth: Array,
    unit: Array,
    degree: int,
    held_out: IntArray,
    y: Array,
) -> Array:
    """Return the (m,) local polynomial fits at (m, d) `points`, exact to rounding.

    Weights and offsets are relative to the nearest site. This prevents underflow of all weights,
    and cancellation in the moments, far from the data.
    """
    x, size = sites.x, 1 + degree * points.shape[1]
    scales, offset_scales = 1 / bandwidth, 1 / unit
    found, distances = np.empty(len(x), np.intp), np.empty(len(x))
    system, row = np.empty((size, size + 1)), np.empty(size + 1)
    fits = np.empty(len(points))
    for i in range(len(points)):
        skip = held_out[i] if held_out[i] >= 0 and sites.counts[held_out[i]] == 1 else -1
        count, nearest = _find_neighbours(sites, points[i], scales, skip, found, distances)
        origin = found[nearest]
        system[:] = 0.0
        row[0] = 1.0
        for j in range(count):
            site = found[j]
            replicate_count, total = sites.counts[site], sites.totals[site]
            if site == held_out[i]:
                replicate_count, total = replicate_count - 1, total - y[i]
            weight = replicate_count * math.exp(0.5 * (distances[nearest] - distances[j]))
            for k in range(1, size):
                row[k] = (x[site, k - 1] - x[origin, k - 1]) * offset_scales[k - 1]
            row[size] = total / replicate_count
            for a in range(size):
                for b in range(a, size + 1):
                    system[a, b] += weight * row[a] * row[b]
        for k in range(1, size):
            row[k] = (points[i, k - 1] - x[origin, k - 1]) * offset_scales[k - 1]
        fits[i] = _solve_normal_equations(system, row)[0]
    return fits


@jit
def _fill_stencil(
    points: Array,
    i: int,
    step: Array,
    shape: IntArray,
    basis: Array,
    nodes: IntArray,
    weights: Array,
) -> None:
    """Fill in the flat indices of the grid nodes around points[i], and their Lagrange weights.

    Each row of `basis` holds the coefficients of one Lagrange polynomial. The grid has the given
    `step` and `shape`, and starts len(basis) nodes below zero.
    """
    order, filled_count = len(basis), 1
    nodes[0], weights[0] = 0, 1.0
    for k in range(len(step)):
        position = points[i, k] / step[k]
        cell = int(position)
        for a in range(order - 1, -1, -1):
            weight = 0.0
            for power in range(order):
                weight = weight * (position - cell) + basis[a, power]
            for j in range(filled_count):
                nodes[a * filled_count + j] = nodes[j] * shape[k] + cell + order // 2 + 1 + a
                weights[a * filled_count + j] = weights[j] * weight
        filled_count *= order


@jit
def bin_sites(sites: SiteTree, step: Array, shape: IntArray, basis: Array) -> Array:
    """Return the (2, nodes) counts and totals on the grid, preserving their low-order moments."""
    stencil_size = len(basis) ** len(step)
    nodes, weights = np.empty(stencil_size, np.intp), np.empty(stencil_size)
    grids = np.zeros((2, shape.prod()))
    for i in range(len(sites.x)):
        _fill_stencil(sites.x, i, step, shape, basis, nodes, weights)
        for j in range(stencil_size):
            grids[0, nodes[j]] += weights[j] * sites.counts[i]
            grids[1, nodes[j]] += weights[j] * sites.totals[i]
    return grids


@jit
def interpolate_grid_fits(
    moments: Array,
    points: Array,
    step: Array,
    shape: IntArray,
    basis: Array,
    held_out: IntArray,
    y: Array,
) -> Array:
    """Return the (m,) fits at (m, d) `points`, from normal equations tabulated on the grid.

    `moments` has shape (nodes, entries of the upper triangle). A fit is NaN outside the grid, and
    where too few or one-sided neighbours would amplify the interpolation error.
    """
    dim, stencil_size = len(step), len(basis) ** len(step)
    size = 1 if moments.shape[1] == 2 else dim + 1
    nodes, weights = np.empty(stencil_size, np.intp), np.empty(stencil_size)
    system, regressors = np.empty((size, size + 1)), np.empty(size)
    fits = np.full(len(points), np.nan)
    for i in range(len(points)):
        is_inside = True
        for k in range(dim):
            is_inside &= 0 <= points[i, k] / step[k] < shape[k] - 2 * len(basis)
        if not is_inside:
            continue
        _fill_stencil(points, i, step, shape, basis, nodes, weights)
        entry = 0
        for a in range(size):
            regressors[a] = a == 0
            for b in range(a, size + 1):
                total = 0.0
                for j in range(stencil_size):
                    total += weights[j] * moments[nodes[j], entry]
                system[a, b] = total
                entry += 1
        if held_out[i] >= 0:
            system[0, 0] -= 1.0
            system[0, size] -= y[i]
        if system[0, 0] > (1.0 if dim == 1 else 3.0):  # the total kernel weight
            value, min_pivot = _solve_normal_equations(system, regressors)
            if min_pivot > 0.04:
                fits[i] = value
    return fits
