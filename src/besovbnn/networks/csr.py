"""A sparse ReLU network in compressed sparse row (CSR) form, and its evaluation on the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.numerics.jit import jit, jit_no_alloc

BLOCK_SIZE = 128  # points evaluated together, so that the values of all nodes stay in the CPU cache


class CsrNetwork(NamedTuple):
    """Nodes in topological order. Node 0 is the constant 1, and nodes 1 to d are the inputs.

    Node i is the sum of weight[e] * (node parent[e]) over the edges e in start[i]:start[i + 1],
    followed by the ReLU if rectified[i]. The last node is the network's output.
    """

    start: IntArray  # (nodes + 1,)
    parent: IntArray  # (edges,)
    weight: Array  # (edges,)
    rectified: NDArray[np.bool_]  # (nodes,)


@jit_no_alloc
def evaluate_nodes(
    network: CsrNetwork, x: Array, first: int, count: int, values: Array, relu: NDArray[np.bool_]
) -> None:
    """Fill values[node, :count] at the points x[:, first : first + count] of x, of shape (d, n).

    The ReLU is applied to the nodes where `relu` is true, whatever `network.rectified` says.
    """
    dim = x.shape[0]
    for i in range(count):
        values[0, i] = 1.0
    for axis in range(dim):
        row, source = values[1 + axis], x[axis, first : first + count]
        for i in range(count):
            row[i] = source[i]
    for node in range(1 + dim, len(network.rectified)):
        row = values[node]
        for i in range(count):
            row[i] = 0.0
        for edge in range(network.start[node], network.start[node + 1]):
            source, weight = values[network.parent[edge]], network.weight[edge]
            for i in range(count):
                row[i] += weight * source[i]
        if relu[node]:
            for i in range(count):
                row[i] = row[i] if row[i] > 0.0 else 0.0


@jit
def evaluate_network(network: CsrNetwork, x: Array) -> Array:
    """Return the output, of shape (n,), at the points x, of shape (d, n)."""
    n = x.shape[1]
    output = np.empty(n)
    values = np.empty((len(network.rectified), BLOCK_SIZE))
    for first in range(0, n, BLOCK_SIZE):
        count = min(BLOCK_SIZE, n - first)
        evaluate_nodes(network, x, first, count, values, network.rectified)
        for i in range(count):
            output[first + i] = values[-1, i]
    return output


@jit
def merge_grids(grid: Array, points: Array, count: int) -> Array:
    """Return the sorted union of the sorted `grid` and points[:count], which is sorted in place."""
    gap = count // 2
    while gap:  # Shell sort, which compiles in a fraction of the time of np.sort
        for i in range(gap, count):
            value, j = points[i], i
            while j >= gap and points[j - gap] > value:
                points[j] = points[j - gap]
                j -= gap
            points[j] = value
        gap = 1 if gap == 2 else gap * 5 // 11
    merged = np.empty(len(grid) + count)
    i = j = size = 0
    while i < len(grid) or j < count:
        if j == count or (i < len(grid) and grid[i] <= points[j]):
            value, i = grid[i], i + 1
        else:
            value, j = points[j], j + 1
        if size == 0 or value > merged[size - 1]:
            merged[size] = value
            size += 1
    return merged[:size]


@jit
def find_breakpoints(network: CsrNetwork, low: float, high: float) -> Array:
    """In d = 1, return a sorted grid from `low` to `high` on whose cells every node is linear.

    Each pass adds the roots of one layer's pre-activations, which are linear on the cells so far.
    """
    node_count = len(network.rectified)
    relu_depth = np.zeros(node_count, np.int64)  # maximum count of ReLUs on a path to the node
    max_depth = 0
    for node in range(node_count):
        for edge in range(network.start[node], network.start[node + 1]):
            relu_depth[node] = max(relu_depth[node], relu_depth[network.parent[edge]])
        relu_depth[node] += network.rectified[node]
        max_depth = max(max_depth, relu_depth[node])
    grid = np.empty(2)
    grid[0], grid[1] = low, high
    relu = np.empty(node_count, np.bool_)
    for depth in range(1, max_depth + 1):
        for node in range(node_count):
            relu[node] = network.rectified[node] and relu_depth[node] < depth
        values = np.empty((node_count, len(grid)))
        evaluate_nodes(network, grid.reshape(1, len(grid)), 0, len(grid), values, relu)
        roots, count = np.empty(node_count * len(grid)), 0
        for node in range(node_count):
            if network.rectified[node] and relu_depth[node] == depth:
                for i in range(len(grid) - 1):
                    left, right = values[node, i], values[node, i + 1]
                    if left * right < 0.0:
                        roots[count] = grid[i] + (grid[i + 1] - grid[i]) * left / (left - right)
                        count += 1
        grid = merge_grids(grid, roots, count)
    return grid
