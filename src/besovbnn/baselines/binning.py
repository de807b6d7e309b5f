"""Average a regression sample in the cells of a regular grid, for the wavelet transform."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.ndimage import distance_transform_edt

from besovbnn.numerics.arrays import Array, IntArray

# The fraction of cells that may be empty on the lattice of a regular design, and on a dyadic grid.
MAX_EMPTY_LATTICE_FRACTION = 0.25
MAX_EMPTY_DYADIC_FRACTION = 0.02
# Coordinates closer than this fraction of the lattice step are replicates of one lattice point.
REPLICATE_TOLERANCE = 0.1


def bin_sample(x: Array, y: Array) -> tuple[tuple[Array, ...], Array, Array]:
    """Average y, of shape (n,), on the finest grid that x, of shape (n, d), fills.

    Returns the grid coordinates along each axis, the mean of y in each cell, and the variance of
    that mean divided by the noise variance. Raises ValueError if only a very coarse grid is filled.
    """
    cells, counts = _select_grid(x)
    totals = np.bincount(np.ravel_multi_index(tuple(cells), counts.shape), y, counts.size)
    # An empty cell copies its nearest occupied cell. The copies have identical noise, so a cell
    # with c copies can give a coefficient c times the variance that independent cells would.
    nearest = distance_transform_edt(counts == 0, return_distances=False, return_indices=True)
    source = np.ravel_multi_index(tuple(nearest), counts.shape)
    copy_counts, source_counts = np.bincount(source.ravel())[source], counts.ravel()[source]
    axes = []
    for column, indices in zip(x.T, cells, strict=True):
        point_counts = np.bincount(indices)
        occupied = np.flatnonzero(point_counts)
        centres = np.bincount(indices, column)[occupied] / point_counts[occupied]
        axes.append(np.interp(np.arange(len(point_counts)), occupied, centres))
    return tuple(axes), totals[source] / source_counts, copy_counts / source_counts


def _select_grid(x: Array) -> tuple[IntArray, IntArray]:
    """Return each point's cell indices, of shape (d, n), and the number of points in each cell."""
    n, dim = x.shape
    if not (spans := np.ptp(x, axis=0)).all():
        raise ValueError(f"x is constant in column {np.argmin(spans)}")
    distinct_count = min(n, math.prod(len(np.unique(column)) for column in x.T))
    for cells, max_empty_fraction in _generate_grids(x):
        shape = (cells.max(axis=1) + 1).tolist()
        if math.sqrt(distinct_count) / 2**dim <= math.prod(shape) <= n / (1 - max_empty_fraction):
            flat_indices = np.ravel_multi_index(tuple(cells), shape)
            counts = np.bincount(flat_indices, minlength=math.prod(shape)).reshape(shape)
            if np.mean(counts == 0) <= max_empty_fraction:
                return cells, counts
    raise ValueError("x has gaps in its bounding box that are too large for wavelet thresholding")


def _generate_grids(x: Array) -> Iterator[tuple[IntArray, float]]:
    """Yield the (d, n) cell indices and the allowed empty fraction of each grid, finest first."""
    lattice = [indices for column in x.T if (indices := _find_lattice_indices(column)) is not None]
    if len(lattice) == x.shape[1]:
        yield np.array(lattice), MAX_EMPTY_LATTICE_FRACTION
    normalised = ((x - x.min(axis=0)) / np.ptp(x, axis=0)).T
    for level in range((len(x).bit_length() - 1) // x.shape[1], 0, -1):
        cells = np.minimum((normalised * 2**level).astype(np.int64), 2**level - 1)
        yield cells, MAX_EMPTY_DYADIC_FRACTION


def _find_lattice_indices(column: Array) -> IntArray | None:
    """Return each value's index on an equispaced lattice, or None if the spacing is irregular."""
    values, inverse = np.unique(column, return_inverse=True)
    gaps = np.diff(values)
    # The median weighted by length ignores the tiny gaps between rounded replicates.
    steps = gaps / np.quantile(gaps, 0.5, weights=gaps, method="inverted_cdf")
    if ((steps > REPLICATE_TOLERANCE) & (steps <= 0.5)).any():
        return None
    return np.cumulative_sum(np.rint(steps).astype(np.int64), include_initial=True)[inverse]
