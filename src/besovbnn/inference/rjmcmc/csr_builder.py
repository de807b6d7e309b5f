"""Conversion of a state to a `CsrNetwork`.

To *fold* a network is to replace every affine unit by direct weights on x. The result has fewer
nodes, and equals the original only on the data box. `state.py` defines these terms.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from besovbnn.inference.rjmcmc.state import SparseNetworkState, sum_affine_inputs
from besovbnn.networks.csr import CsrNetwork
from besovbnn.numerics.arrays import Array, IntArray
from besovbnn.numerics.jit import jit, jit_no_alloc

type InputMask = NDArray[np.bool_]  # indexed by [layer, column], like `state.is_nonaffine`


class CsrBuilder(NamedTuple):
    """A `CsrNetwork` under construction, in arrays with excess capacity."""

    network: CsrNetwork
    node_count: IntArray  # shape (1,)
    node_index: IntArray  # node_index[layer, column] is the node emitted for that input
    scratch_form: Array  # shape (d + 1,)


@jit
def _create_builder(state: SparseNetworkState) -> CsrBuilder:
    """Return a builder with capacity for the constant, the inputs and every unit of `state`."""
    dim, max_size, node_capacity = state.sizes[0], 0, 1
    for size in state.sizes:
        max_size = max(max_size, size)
        node_capacity += size
    edge_capacity = node_capacity * (max_size + dim + 2)
    start, parent = np.zeros(node_capacity + 1, np.int64), np.empty(edge_capacity, np.int64)
    network = CsrNetwork(start, parent, np.empty(edge_capacity), np.zeros(node_capacity, np.bool_))
    node_index = np.zeros((len(state.weights), max_size + 1), np.int64)
    for column in range(dim + 1):
        node_index[0, column] = column
    node_count = np.empty(1, np.int64)
    node_count[0] = dim + 1
    return CsrBuilder(network, node_count, node_index, np.empty(dim + 1))


@jit_no_alloc
def _emit_node(builder: CsrBuilder, rectified: bool) -> int:
    """Append a node with no edges, and return its index."""
    node = builder.node_count[0]
    builder.network.start[node + 1] = builder.network.start[node]
    builder.network.rectified[node] = rectified
    builder.node_count[0] += 1
    return node


@jit_no_alloc
def _emit_edge(builder: CsrBuilder, parent: int, weight: float) -> None:
    """Append an edge from the node `parent` to the last node, unless `weight` is zero."""
    if weight != 0.0:
        edge = builder.network.start[builder.node_count[0]]
        builder.network.parent[edge], builder.network.weight[edge] = parent, weight
        builder.network.start[builder.node_count[0]] += 1


@jit_no_alloc
def _emit_unit(
    builder: CsrBuilder, state: SparseNetworkState, layer: int, row: Array, fold: bool
) -> int:
    """Append a unit of `layer` with the weights `row`, and return its node index."""
    node = _emit_node(builder, layer < len(state.weights) - 1)
    if fold:
        sum_affine_inputs(state, layer, row, builder.scratch_form)
        for term in range(len(builder.scratch_form)):
            _emit_edge(builder, term, builder.scratch_form[term])
    for column in range(state.sizes[layer] + 1):
        if state.is_nonaffine[layer, column] or not fold:
            _emit_edge(builder, builder.node_index[layer, column], row[column])
    return node


@jit_no_alloc
def _emit_layers(
    builder: CsrBuilder, state: SparseNetworkState, layer_count: int, mask: InputMask, fold: bool
) -> None:
    """Append the units of the first `layer_count` layers that `mask` selects and folding keeps."""
    for layer in range(layer_count):
        for unit in range(state.sizes[layer + 1]):
            if mask[layer + 1, unit + 1] and (state.is_nonaffine[layer + 1, unit + 1] or not fold):
                node = _emit_unit(builder, state, layer, state.weights[layer, unit], fold)
                builder.node_index[layer + 1, unit + 1] = node


@jit
def _finish_network(builder: CsrBuilder) -> CsrNetwork:
    """Return the nodes emitted so far, as views of the builder's arrays."""
    start, parent, weight, rectified = builder.network
    node_count = builder.node_count[0]
    end = start[node_count]
    return CsrNetwork(start[: node_count + 1], parent[:end], weight[:end], rectified[:node_count])


@jit
def find_ancestors(state: SparseNetworkState, output_row: Array) -> InputMask:
    """Return the mask of the inputs that have a path to a non-zero weight of `output_row`."""
    depth, mask = len(state.weights) - 1, np.zeros(state.is_nonaffine.shape, np.bool_)
    for column in range(state.sizes[depth] + 1):
        mask[depth, column] = output_row[column] != 0.0
    for layer in range(depth - 1, 0, -1):
        for unit in range(state.sizes[layer + 1]):
            if mask[layer + 1, unit + 1]:
                for column in range(state.sizes[layer] + 1):
                    mask[layer, column] |= state.weights[layer, unit, column] != 0.0
    return mask


@jit
def build_network(state: SparseNetworkState, output_row: Array, fold: bool) -> CsrNetwork:
    """Return the network with the hidden layers of `state` and the output weights `output_row`.

    Pass state.weights[-1, 0] for the state's own f. With `fold`, it is valid on the data box only.
    """
    builder, depth = _create_builder(state), len(state.weights) - 1
    _emit_layers(builder, state, depth, find_ancestors(state, output_row), fold)
    _emit_unit(builder, state, depth, output_row, fold)
    return _finish_network(builder)
