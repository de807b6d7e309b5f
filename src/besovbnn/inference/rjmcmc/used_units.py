"""The statistic `used_units`: the number of units in each hidden layer with a path to the output.

It includes *unreachable* units, which have no path from an input or a bias and so output zero. The
state integrates those out, so their outgoing weights are sampled from the conditional prior.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from besovbnn.inference.rjmcmc.csr_builder import find_ancestors
from besovbnn.inference.rjmcmc.state import SparseNetworkState
from besovbnn.inference.rjmcmc.target import count_free_parameters
from besovbnn.numerics.arrays import IntArray
from besovbnn.numerics.jit import jit
from besovbnn.priors.size_prior import ModelSizePrior


@jit
def sample_used_units(rng: Generator, state: SparseNetworkState, prior: ModelSizePrior) -> IntArray:
    """Sample the number of used units in each hidden layer given `state`, as an array (depth,).

    Every edge from an unreachable unit to a used one is among the parameters that the state does
    not determine. Under a fixed sparsity S, the non-zeros that the state does not hold are assigned
    to those parameters without replacement.
    """
    depth, model_index = prior.depth, state.scalars[0].model_index
    is_ancestor = find_ancestors(state, state.weights[depth, 0])
    free_count = count_free_parameters(prior, model_index, state.sizes, state.sizes[depth])
    unassigned_count = int(prior.sparsity[model_index]) - state.scalars[0].nonzero_count
    used_counts = np.zeros(depth, np.int64)
    used_counts[-1] = state.sizes[depth]
    for layer in range(depth - 2, -1, -1):
        unreachable_count = prior.width[model_index] - state.sizes[layer + 1]
        child_count, assigned_count = used_counts[layer + 1], 0
        edge_count = unreachable_count * child_count
        if prior.inclusion:
            probability = -np.expm1(child_count * np.log1p(-prior.inclusion))
            for _ in range(int(unreachable_count)):
                used_counts[layer] += rng.random() < probability
        else:
            for i in range(unassigned_count):
                zero_edge_count = edge_count - assigned_count
                if rng.random() * (free_count - i) < zero_edge_count:
                    # The non-zero is on one of these edges. Is its source a unit not yet used?
                    unused_edge_count = (unreachable_count - used_counts[layer]) * child_count
                    used_counts[layer] += rng.random() * zero_edge_count < unused_edge_count
                    assigned_count += 1
        free_count, unassigned_count = free_count - edge_count, unassigned_count - assigned_count
        for unit in range(state.sizes[layer + 1]):
            used_counts[layer] += is_ancestor[layer + 1, unit + 1]
    return used_counts
