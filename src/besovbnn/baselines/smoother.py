"""Local polynomial regression with a Gaussian kernel at a given bandwidth, by two algorithms.

The direct algorithm sums over neighbours and is exact to rounding. The grid algorithm, for d <= 3,
bins the data on a grid finer than the bandwidth, convolves and interpolates, in time linear in n.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.ndimage import correlate1d
from scipy.spatial import KDTree

from besovbnn.baselines import local_sums
from besovbnn.baselines.local_sums import LEAF_SIZE, SiteTree
from besovbnn.numerics.arrays import Array, IntArray

# By dimension: grid nodes per bandwidth, and nodes per axis of the interpolation stencil.
GRID_SETTINGS = {1: (4, 8), 2: (3, 4), 3: (3, 4)}
MAX_NODE_COUNT = 2**21
MAX_DIRECT_COST = 2e10


class KernelSmoother:
    """A sample x of shape (n, d) and y of shape (n,), indexed for fits at many bandwidths.

    Bandwidths have shape (d,). Costs are counted in kernel evaluations of the direct algorithm.
    `local_sums` defines sites, `unit` and `held_out`.
    """

    def __init__(self, x: Array, y: Array, degree: int) -> None:
        self.degree, self.dim = degree, x.shape[1]
        self.origin, self.y_mean = x.min(axis=0), float(y.mean())
        x = x - self.origin
        self.span = np.where(x.max(axis=0) > 0, x.max(axis=0), 1.0)
        # The median gap times the number of gaps: a range that is robust to outliers.
        gaps = [np.diff(np.unique(column)) if column.any() else np.ones(1) for column in x.T]
        self.robust_span = np.array([np.median(gap) * len(gap) for gap in gaps])

        distinct, site_indices = _find_unique_rows(x)
        if self.dim > 1:  # k-d tree order makes each leaf compact in every coordinate
            order = KDTree(distinct / self.span, LEAF_SIZE).indices
            distinct, site_indices = distinct[order], np.argsort(order)[site_indices]
        self.row_order = np.argsort(site_indices, kind="stable")
        self.x, self.y = x[self.row_order], y[self.row_order] - self.y_mean
        self.site_indices = site_indices[self.row_order]
        counts = np.bincount(self.site_indices).astype(float)
        totals = np.bincount(self.site_indices, self.y)
        self.sites = SiteTree(distinct, counts, totals, *_compute_bounding_boxes(distinct))

    def predict(self, points: Array, bandwidth: Array, max_exact_cost: float) -> Array:
        """Return the fits at (m, d) `points`, exactly if that costs at most `max_exact_cost`."""
        held_out, y = np.full(len(points), -1), np.zeros(len(points))
        return self._compute_fits(points - self.origin, bandwidth, held_out, y, max_exact_cost)

    def compute_fitted_values(
        self, bandwidth: Array, subset: slice | IntArray, *, leave_out: bool
    ) -> Array:
        """Return the fits at the rows `row_order[subset]`, leave-one-out if `leave_out`."""
        held_out = np.where(leave_out, self.site_indices[subset], -1)
        return self._compute_fits(self.x[subset], bandwidth, held_out, self.y[subset], 0)

    def estimate_costs(self, bandwidth: Array, point_count: int) -> tuple[float, float]:
        """Return the approximate costs of `point_count` fits by the direct and grid algorithms."""
        site_count = len(self.sites.x)
        window = 1.5 * math.sqrt(local_sums.MAX_SQUARED_DISTANCE) * bandwidth
        neighbour_count = site_count * float(np.minimum(window / self.robust_span, 1).prod())
        direct_cost = point_count * (LEAF_SIZE + neighbour_count)
        if self.dim not in GRID_SETTINGS:
            return direct_cost, math.inf
        node_count = self._get_grid_geometry(bandwidth)[1].prod()
        grid_cost = 1e5 + (point_count + site_count) * 4**self.dim + node_count * 15 * self.dim
        return direct_cost, grid_cost if node_count <= MAX_NODE_COUNT else math.inf

    def _compute_fits(
        self, points: Array, bandwidth: Array, held_out: IntArray, y: Array, max_exact_cost: float
    ) -> Array:
        """Use the cheaper algorithm, and the direct one wherever the grid is inaccurate."""
        direct_cost, grid_cost = self.estimate_costs(bandwidth, len(points))
        unit = np.minimum(bandwidth, self.span)
        if direct_cost > max(grid_cost, max_exact_cost):
            fits = self._compute_grid_fits(points, bandwidth, unit, held_out, y)
        elif direct_cost > MAX_DIRECT_COST:
            raise ValueError(
                f"bandwidth {bandwidth.min():.3g} needs {direct_cost:.0e} kernel evaluations, past "
                f"the limit of {MAX_DIRECT_COST:.0e}: use fewer or more evenly spaced points"
            )
        else:
            fits = np.full(len(points), np.nan)
        missing = np.flatnonzero(np.isnan(fits))
        fits[missing] = local_sums.compute_direct_fits(
            self.sites, points[missing], bandwidth, unit, self.degree, held_out[missing], y[missing]
        )
        return fits + self.y_mean

    def _get_grid_geometry(self, bandwidth: Array) -> tuple[Array, Array]:
        """Return the node spacing and the node count along each axis."""
        nodes_per_bandwidth, order = GRID_SETTINGS[self.dim]
        step = np.minimum(bandwidth, self.span / 4) / nodes_per_bandwidth
        return step, np.floor(self.span / step) + 2 * order + 1

    def _compute_grid_fits(
        self, points: Array, bandwidth: Array, unit: Array, held_out: IntArray, y: Array
    ) -> Array:
        step, sides = self._get_grid_geometry(bandwidth)
        shape, order = sides.astype(np.intp), GRID_SETTINGS[self.dim][1]
        basis = np.linalg.inv(np.vander(np.arange(order) - order // 2 + 1)).T.copy()
        counts, totals = local_sums.bin_sites(self.sites, step, shape, basis).reshape(2, *shape)

        # Each entry of the normal equations is a separable filter of the counts or the totals.
        regressors = np.eye(self.dim + 1, dtype=int)[: 1 + self.degree * self.dim, 1:]
        entries = []
        for row, first in enumerate(regressors):
            entries += [(counts, first + second) for second in regressors[row:]]
            entries.append((totals, first))
        moments = np.empty((counts.size, len(entries)))
        for entry, (values, powers) in enumerate(entries):
            for axis, power in enumerate(powers):
                radius = min(math.ceil(7 * bandwidth[axis] / step[axis]), shape[axis])
                offset = np.arange(-radius, radius + 1) * step[axis]
                weights = np.exp(-0.5 * (offset / bandwidth[axis]) ** 2)
                weights *= (offset / unit[axis]) ** power
                values = correlate1d(values, weights, axis, mode="constant")
            moments[:, entry] = values.ravel()
        return local_sums.interpolate_grid_fits(moments, points, step, shape, basis, held_out, y)


def _find_unique_rows(x: Array) -> tuple[Array, IntArray]:
    """Return np.unique(x, axis=0, return_inverse=True), computed several times faster."""
    order = np.lexsort(x.T[::-1])
    is_first = np.r_[True, np.diff(x[order], axis=0).any(axis=1)]
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(is_first) - 1
    return x[order[is_first]], inverse


def _compute_bounding_boxes(x: Array) -> tuple[Array, Array]:
    """Return `SiteTree.low` and `SiteTree.high`. An empty node has low > high."""
    starts = np.arange(0, len(x), LEAF_SIZE)
    leaf_count = 1 << (len(starts) - 1).bit_length()
    corners = []
    for reduction, identity in [(np.minimum, np.inf), (np.maximum, -np.inf)]:
        corner = np.full((2 * leaf_count, x.shape[1]), identity)
        corner[leaf_count : leaf_count + len(starts)] = reduction.reduceat(x, starts)
        first = leaf_count
        while first > 1:
            children = corner[first : 2 * first]
            corner[first // 2 : first] = reduction(children[::2], children[1::2])
            first //= 2
        corners.append(corner)
    return corners[0], corners[1]
