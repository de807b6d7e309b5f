"""A CSR network as one small matrix, which reaches the GPU in a single copy.

Each row is one node, with the value

    max(FLOOR, BIAS + weights on x + weights on the intermediate nodes),

where FLOOR is 0 for a ReLU and -inf for a linear node. An intermediate node is one that other rows
read, so its values are stored. The other rows are output rows, whose values are summed without
being stored. COEFFICIENT is an output row's factor in that sum.
"""

from __future__ import annotations

import numpy as np

from besovbnn.networks.csr import CsrNetwork
from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.numerics.jit import jit

FLOOR, COEFFICIENT, BIAS, INPUTS = range(4)  # column indices; the weights start at INPUTS


@jit
def build_node_table(network: CsrNetwork, dim: int) -> tuple[Array, IntArray]:
    """Return the table, with the intermediate rows first, and the boundaries of their stages.

    Stage s is the rows boundaries[s]:boundaries[s + 1], none of which reads another. The
    weighted sum of the output rows is the last node, and the last row is its affine part.
    """
    node_count = len(network.rectified)
    coefficient, is_intermediate = np.zeros(node_count), np.zeros(node_count, np.bool_)
    coefficient[-1] = 1.0
    row_count = 1
    for node in range(node_count - 1, dim, -1):
        # A linear term of the sum is replaced by its parents.
        expand = not network.rectified[node] and coefficient[node] != 0.0
        for edge in range(network.start[node], network.start[node + 1]):
            if expand:
                coefficient[network.parent[edge]] += coefficient[node] * network.weight[edge]
            if is_intermediate[node] or (coefficient[node] != 0.0 and not expand):
                is_intermediate[network.parent[edge]] = True
        if expand:
            coefficient[node] = 0.0
        row_count += int(is_intermediate[node]) + int(coefficient[node] != 0.0)

    node_column, intermediate_count = np.empty(node_count, np.int64), 0
    for node in range(node_count):
        node_column[node] = BIAS + node if node <= dim else INPUTS + dim + intermediate_count
        intermediate_count += node > dim and is_intermediate[node]
    table = np.zeros((row_count, INPUTS + dim + intermediate_count))
    boundaries = np.zeros(intermediate_count + 1, np.int64)
    row = stage = 0
    for is_output in range(2):
        for node in range(dim + 1, node_count):
            if coefficient[node] != 0.0 if is_output else is_intermediate[node]:
                table[row, FLOOR] = 0.0 if network.rectified[node] else -np.inf
                table[row, COEFFICIENT] = coefficient[node]
                for edge in range(network.start[node], network.start[node + 1]):
                    column = node_column[network.parent[edge]]
                    table[row, column] += network.weight[edge]
                    if not is_output and column >= INPUTS + dim + boundaries[stage]:
                        stage += 1
                        boundaries[stage] = row
                row += 1
    table[row, FLOOR], table[row, COEFFICIENT] = -np.inf, 1.0
    for node in range(dim + 1):
        table[row, BIAS + node] = coefficient[node]
    if intermediate_count:
        stage += 1
        boundaries[stage] = intermediate_count
    return table, boundaries[: stage + 1]
