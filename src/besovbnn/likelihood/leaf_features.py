"""Exact inner products between ReLU units, on the data of `leaves.py`.

On each leaf, a unit is its projection on the leaf's affine basis plus a *remainder*, which is zero
unless a breakpoint crosses the leaf. The inner product of two units is that of their coefficients,
plus that of their remainders on the few leaves that both cross.

A unit is given by its *sources*: a weighted list in which 0 is the constant, 1 to d are the
coordinates of x, and d + 1 + i is node i of a `NodeTable`, which holds units that other units read.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from besovbnn.likelihood.leaves import LeafData
from besovbnn.numerics import simd
from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.numerics.jit import jit, jit_inline, jit_no_alloc
from besovbnn.numerics.simd import LANES, add_block, dot_blocks

SOURCE = np.dtype([("index", "i8"), ("weight", "f8")])
CROSSING_FACTOR = 16  # a feature has storage for this many times the leaves that a plane crosses


class NodeTable(NamedTuple):
    """The values of some units at every point. The last row of the first two arrays is scratch."""

    forms: Array  # (nodes + 1, d + 1, M): the intercept and slopes on each leaf that is not crossed
    crossings: Array  # (nodes + 1, M): positive on the leaves that a breakpoint may cross
    values: Array  # (nodes, M P)


class FeatureTable(NamedTuple):
    """The coefficients and remainders of the *features*: the units whose products are needed."""

    coefficients: Array  # (slots, rank, M)
    remainders: Array  # (slots, maximum number of crossed leaves x P)
    offsets: IntArray  # (M, slots): of a leaf's block in the flattened `remainders`, or -1
    crossed_leaves: IntArray  # (M + 1,): those of the feature that was evaluated last
    pairs: IntArray  # (slots + 1,): scratch


@jit
def create_tables(leaves: LeafData, node_count: int, slot_count: int) -> tuple[Any, Any]:
    """Return an uninitialised `NodeTable` and `FeatureTable`."""
    rank, term_count, leaf_count = leaves.transform.shape
    nodes = NodeTable(
        np.empty((node_count + 1, term_count, leaf_count)),
        np.empty((node_count + 1, leaf_count)),
        np.empty((node_count, len(leaves.y))),
    )
    plane_crossings = leaf_count ** (1 - 1 / (term_count - 1))
    max_crossings = min(leaf_count, int(CROSSING_FACTOR * plane_crossings))
    return nodes, FeatureTable(
        np.empty((slot_count, rank, leaf_count)),
        np.empty((slot_count, max_crossings * leaves.leaf_size)),
        np.empty((leaf_count, slot_count), np.int64),
        np.empty(leaf_count + 1, np.int64),
        np.empty(slot_count + 1, np.int64),
    )


@jit_inline
def _classify_leaves(leaves: LeafData, nodes: NodeTable, sources: NDArray[Any], node: int) -> None:
    """Write the `forms` and `crossings` of the unit with these `sources` to row `node`."""
    forms, crossings = nodes.forms, nodes.crossings
    term_count, leaf_count = forms.shape[1:]
    if leaf_count == 1:
        crossings[node, 0] = 1.0
        return
    zero, one = simd.broadcast_zero(), simd.broadcast_value(1.0)
    minus_one = simd.broadcast_value(-1.0)
    for leaf in range(0, leaf_count, LANES):
        crossing = middle = extent = zero  # the pre-activation is within middle +- extent
        for term in range(term_count):
            form = zero
            for source in sources:
                weight, parent = simd.broadcast_value(source.weight), source.index - term_count
                if source.index == term:
                    form = simd.add_product(form, weight, one)
                elif parent >= 0:
                    start = (parent * term_count + term) * leaf_count + leaf
                    form = simd.add_product(form, weight, simd.load_vector(forms, start))
                    parent_crossing = simd.load_vector(crossings, parent * leaf_count + leaf)
                    crossing = simd.add_product(crossing, one, parent_crossing)
            simd.store_vector(forms, (node * term_count + term) * leaf_count + leaf, form)
            if term:
                start = (term - 1) * leaf_count + leaf
                middle = simd.add_product(middle, form, simd.load_vector(leaves.centre, start))
                radius = simd.load_vector(leaves.radius, start)
                extent = simd.add_product(extent, simd.take_absolute(form), radius)
            else:
                middle = form
        overlap = simd.add_product(extent, minus_one, simd.take_absolute(middle))
        crossing = simd.add_product(crossing, one, simd.mask_nonpositive(one, overlap))
        simd.store_vector(crossings, node * leaf_count + leaf, crossing)
        for term in range(term_count):
            start = (node * term_count + term) * leaf_count + leaf
            form = simd.mask_nonpositive(simd.load_vector(forms, start), middle)
            simd.store_vector(forms, start, form)


@jit_inline
def _evaluate_points(
    leaves: LeafData, nodes: NodeTable, sources: NDArray[Any], point: int, count: int, out: Array
) -> None:
    """Write the unit's values at `count` points, from the index `point`, to the start of `out`."""
    term_count, stride = leaves.inputs.shape
    for i in range(0, count, LANES):
        total = simd.broadcast_zero()
        for source in sources:
            if source.index < term_count:
                value = simd.load_vector(leaves.inputs, source.index * stride + point + i)
            else:
                start = (source.index - term_count) * stride + point + i
                value = simd.load_vector(nodes.values, start)
            total = simd.add_product(total, simd.broadcast_value(source.weight), value)
        simd.store_vector(out, i, simd.mask_nonpositive(total, total))


@jit_no_alloc
def evaluate_node(leaves: LeafData, nodes: NodeTable, sources: NDArray[Any], node: int) -> None:
    """Fill row `node` of `nodes` with the unit that has the SOURCE records `sources`."""
    _classify_leaves(leaves, nodes, sources, node)
    _evaluate_points(leaves, nodes, sources, 0, len(leaves.y), nodes.values[node])


@jit_inline
def evaluate_feature(
    leaves: LeafData, nodes: NodeTable, table: FeatureTable, sources: NDArray[Any], slot: int
) -> tuple[int, float, float]:
    """Store the unit that has the SOURCE records `sources` in `slot` of `table`.

    Returns the number of leaves that it crosses, its sum of squares and its inner product with y.
    The last two are NaN if `table` cannot hold that many leaves.
    """
    rank, term_count, leaf_count = leaves.transform.shape
    scratch, size, stride = len(nodes.values), leaves.leaf_size, len(leaves.y)
    coefficients, remainders, basis = table.coefficients[slot], table.remainders[slot], leaves.basis
    _classify_leaves(leaves, nodes, sources, scratch)
    for row in range(rank):
        for leaf in range(0, leaf_count, LANES):
            total = simd.broadcast_zero()
            for term in range(term_count):
                start = term * leaf_count + leaf
                form = simd.load_vector(nodes.forms[scratch], start)
                total = simd.add_product(
                    total, form, simd.load_vector(leaves.transform[row], start)
                )
            simd.store_vector(coefficients, row * leaf_count + leaf, total)
    count = 0
    for leaf in range(leaf_count):
        table.offsets[leaf, slot], table.crossed_leaves[count] = -1, leaf
        count += nodes.crossings[scratch, leaf] > 0.0
    if count * size > len(remainders):
        return 0, np.nan, np.nan

    y_product = 0.0
    for i in range(count):
        leaf, start = table.crossed_leaves[i], i * size
        point, table.offsets[leaf, slot] = leaf * size, slot * len(remainders) + start
        _evaluate_points(leaves, nodes, sources, point, size, remainders[start:])
        for row in range(rank):
            coefficients[row, leaf] = dot_blocks(remainders, start, basis[row], point, size)
        for row in range(rank):
            add_block(
                remainders, start, -coefficients[row, leaf], basis, row * stride + point, size
            )
        y_product += dot_blocks(remainders, start, leaves.y, point, size)
    y_product += dot_blocks(coefficients, 0, leaves.y_coefficients, 0, coefficients.size)
    squares = dot_blocks(remainders, 0, remainders, 0, count * size)
    squares += dot_blocks(coefficients, 0, coefficients, 0, coefficients.size)
    return count, squares, y_product


@jit_inline
def compute_products(
    table: FeatureTable, slot: int, crossed_count: int, size: int, others: IntArray, out: Array
) -> None:
    """Set out[other] to the inner product of the features in `slot` and in each slot of `others`.

    `slot` is the one evaluated last, which crosses `crossed_count` leaves of `size` points.
    """
    coefficients, remainders, pairs = table.coefficients, table.remainders, table.pairs
    length = coefficients[slot].size
    for other in others:
        out[other] = dot_blocks(coefficients, slot * length, coefficients, other * length, length)
    for leaf in table.crossed_leaves[:crossed_count]:
        offsets, pair_count = table.offsets[leaf], 0
        for other in others:  # without a branch, which would often be mispredicted
            pairs[pair_count] = other
            pair_count += offsets[other] >= 0
        for other in pairs[:pair_count]:
            out[other] += dot_blocks(remainders, offsets[slot], remainders, offsets[other], size)
