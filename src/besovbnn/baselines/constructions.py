"""Explicit ReLU networks that approximate a known function (theory/approximation.md)."""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.sparse.linalg import splu

from besovbnn.baselines.relu import NetworkBuilder, ReluNetwork, add_bias
from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.targets import Target, sample_design
from besovbnn.validation import validate_integer

MESH_CELL_COUNT = 2**15
SPLINE_GRID_SIDES = {1: 2**15, 2: 2**9}
ERROR_POINT_COUNT = 4096


class Construction(NamedTuple):
    """A network, with the quadrature `points` and `weights` for integrating its squared error."""

    network: ReluNetwork
    points: Array
    weights: Array


def build_knot_network(target: Target, complexity: int, adaptive: bool) -> Construction:
    """Interpolate `target` linearly on `complexity` pieces of [0,1], equal unless `adaptive`."""
    mesh = _build_mesh(target)
    if adaptive:
        knots = mesh[_select_knots(mesh, target(mesh), complexity)]
    else:
        knots = np.linspace(0, 1, complexity + 1)
    # Each piece is a ramp clipped to [0,1]. Unclipped hinges would lose precision near a jump.
    builder, gaps, values = NetworkBuilder(1), np.diff(knots), target(knots)
    slopes = sparse.csr_array(-1 / gaps[:, None]) @ builder.inputs
    (remaining,) = builder.add_layer(add_bias(slopes, knots[1:] / gaps))
    (ramps,) = builder.add_layer(add_bias(-remaining, 1))
    network = builder.build_network(ramps, np.diff(values), values[0])
    return Construction(network, (mesh[1:] + mesh[:-1]) / 2, np.diff(mesh))


def _build_mesh(target: Target) -> Array:
    """Refine a uniform mesh by bisection where `target` varies most, to bracket its jumps."""
    mesh = np.linspace(0, 1, MESH_CELL_COUNT + 1)
    values = target(mesh)
    for _ in range(32):
        cells = np.argpartition(np.diff(values) ** 2 * np.diff(mesh), -64)[-64:]
        midpoints = (mesh[cells] + mesh[cells + 1]) / 2
        mesh = np.insert(mesh, cells + 1, midpoints)
        values = np.insert(values, cells + 1, target(midpoints))
    return mesh


def _select_knots(mesh: Array, values: Array, piece_count: int) -> list[int]:
    """Return the mesh indices of the knots.

    The piece with the largest squared error is repeatedly split where its error is largest.
    """
    weights = np.gradient(mesh)

    def create_heap_entry(left: int, right: int) -> tuple[float, int, int, int]:
        inner = slice(left + 1, right)
        chord = np.interp(mesh[inner], mesh[[left, right]], values[[left, right]])
        squares = (values[inner] - chord) ** 2
        if not len(squares):
            return math.inf, left, left, right
        return -float(squares @ weights[inner]), left, left + 1 + int(squares.argmax()), right

    heap = [create_heap_entry(0, len(mesh) - 1)]
    while len(heap) < piece_count:
        _, left, split, right = heapq.heappop(heap)
        heapq.heappush(heap, create_heap_entry(left, split))
        heapq.heappush(heap, create_heap_entry(split, right))
    return [*sorted(left for _, left, _, _ in heap), len(mesh) - 1]


def build_spline_network(target: Target, complexity: int, adaptive: bool) -> Construction:
    """Approximate `target` by quadratic tensor-product B-splines on `complexity` equal cells.

    If `adaptive`, half of the terms are instead the largest ones on dyadically refined cells.
    In an anisotropic space, the cells are narrower along the rougher axis.
    """
    dim, side = target.dim, SPLINE_GRID_SIDES[target.dim]
    grid = sample_design("grid", side**dim, dim, 0)
    values = target(grid).reshape((side,) * dim)
    exponents = np.ones(dim) if target.space is None else target.space.axis_exponents
    cells = np.rint((complexity / (1 + adaptive)) ** (exponents / dim)).astype(int)
    validate_integer(
        f"the cell count of an axis at complexity {complexity}", cells.max(), 1, side // 2
    )
    coarse_coefficients, fitted = _fit_spline(values, cells)
    levels, residual = [(cells, coarse_coefficients)], values - fitted
    if adaptive:
        detail_levels: list[tuple[IntArray, Array]] = []
        detail_residual = residual
        while (ideal := cells * 2 ** (exponents * (len(detail_levels) + 1))).min() <= side // 2:
            counts = np.rint(np.minimum(ideal, side // 2)).astype(int)
            coefficients, fitted = _fit_spline(detail_residual, counts)
            detail_levels.append((counts, coefficients))
            detail_residual = detail_residual - fitted
        level_norms = [np.abs(terms) / counts.prod() ** 0.5 for counts, terms in detail_levels]
        min_norm = np.sort(np.concatenate(level_norms, axis=None))[-(complexity - cells.prod())]
        for (counts, terms), norms in zip(detail_levels, level_norms, strict=True):
            levels.append((counts, terms * (norms >= min_norm)))
            residual = residual - _evaluate_spline(levels[-1][1], side, counts)

    # This depth keeps the error of the squaring layers below about 1e-3 times the spline's error.
    squares = residual.ravel() ** 2 + 1e-24
    depth = max(4, math.ceil(math.log(1e4 / math.sqrt(squares.mean()), 4)))
    # Importance sampling: an equal mixture of uniform and proportional to the squared residual.
    probabilities = (squares / squares.mean() + 1) / (2 * len(squares))
    rng = np.random.default_rng(0)
    quantiles = (np.arange(ERROR_POINT_COUNT) + rng.random(ERROR_POINT_COUNT)) / ERROR_POINT_COUNT
    indices = np.searchsorted(np.cumsum(probabilities), quantiles)
    points = grid[indices] + rng.uniform(-0.5, 0.5, (ERROR_POINT_COUNT, dim)) / side
    weights = 1 / (probabilities[indices] * len(squares) * ERROR_POINT_COUNT)
    return Construction(_convert_to_network(levels, dim, depth), points, weights)


def _build_spline_basis(side: int, cells: int) -> sparse.csr_array:
    """Return the (side, cells + 2) design matrix of quadratic B-splines on a regular grid."""
    centres, knots = (np.arange(side) + 0.5) / side, np.arange(-2, cells + 3) / cells
    return BSpline.design_matrix(centres, knots, 2)


def _evaluate_spline(coefficients: Array, side: int, cells: IntArray) -> Array:
    for count in cells:
        coefficients = (_build_spline_basis(side, count) @ coefficients).T
    return coefficients


def _fit_spline(values: Array, cells: IntArray) -> tuple[Array, Array]:
    """Return the coefficients and fitted values of the least-squares tensor-product spline."""
    side = len(values)
    for count in cells:
        basis = _build_spline_basis(side, count)
        values = splu((basis.T @ basis).tocsc()).solve(basis.T @ values).T
    return values, _evaluate_spline(values, side, cells)


def _convert_to_network(levels: list[tuple[IntArray, Array]], dim: int, depth: int) -> ReluNetwork:
    """Build the network for `levels`, each a cell count per axis and its spline coefficients.

    Each factor is B(z) = sum_i (-1)^i C(3,i) (min(z,3) - i)_+^2 / 2, and each squaring takes
    `depth` layers.
    """
    factors = [
        (axis, cells[axis], index[axis])
        for cells, coefficients in levels
        for index in np.argwhere(coefficients)
        for axis in range(dim)
    ]
    weights = np.concatenate([coefficients[coefficients != 0] for _, coefficients in levels])
    if not factors:
        factors, weights = [(axis, 1, 0) for axis in range(dim)], np.zeros(1)
    distinct, factor_indices = np.unique(factors, axis=0, return_inverse=True)
    axes, cells, indices = distinct.T
    builder = NetworkBuilder(dim)
    scaled_inputs = sparse.diags_array(cells.astype(float), format="csr") @ builder.inputs[axes]
    z = add_bias(scaled_inputs, 2 - indices)
    *hinges, last_hinge = builder.add_layer(*(add_bias(z, -knot) for knot in range(4)))
    clipped_hinges = sparse.vstack([(hinge - last_hinge) / 4 for hinge in hinges], "csr")
    squares = builder.add_square(clipped_hinges, depth)
    splines = sparse.kron([[8, -24, 24]], sparse.eye_array(len(distinct)), "csr") @ squares
    if dim == 1:
        return builder.build_network(splines[factor_indices], weights)
    (splines,) = builder.add_layer(splines)
    first, second = splines[factor_indices[::2]], splines[factor_indices[1::2]]
    return builder.build_network(builder.add_product(first, second, depth), weights)
