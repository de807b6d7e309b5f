"""A sample, prepared for computing the sum of squared errors of sparse networks on the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from besovbnn.likelihood.prefix_sums import PrefixSums, compress_sample, index_sample
from besovbnn.networks.csr import CsrNetwork, evaluate_network, find_breakpoints
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit


class LikelihoodBackend(NamedTuple):
    """The data. They are never modified, so chains share one instance."""

    x: Array  # (d, n); sorted if d = 1
    y: Array  # (n,)
    low: Array  # (d,): the minimum of each coordinate of x
    high: Array  # (d,): the maximum
    prefix_sums: PrefixSums  # used if d = 1


def create_cpu_backend(x: Array, y: Array) -> LikelihoodBackend:
    """Return a back end for the sample x, of shape (n, d), and y, of shape (n,)."""
    x, y, prefix_sums = index_sample(x, y, x.shape[1] == 1)
    return LikelihoodBackend(np.ascontiguousarray(x.T), y, x.min(0), x.max(0), prefix_sums)


@jit
def compute_squared_error(backend: LikelihoodBackend, network: CsrNetwork) -> float:
    """Return the sum of squared residuals of `network`. In d = 1 the cost is independent of n."""
    total = 0.0
    if len(backend.x) == 1:
        grid = find_breakpoints(network, backend.low[0], backend.high[0])
        x, y, weight = compress_sample(backend.prefix_sums, grid)
        fitted = evaluate_network(network, x)
        for i in range(len(y)):
            total += weight[i] * fitted[i] * (fitted[i] - 2 * y[i])
        return max(total + backend.prefix_sums.y_squares, 0.0)
    fitted = evaluate_network(network, backend.x)
    for i in range(len(fitted)):
        total += (backend.y[i] - fitted[i]) ** 2
    return total
