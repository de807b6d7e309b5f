"""Evaluation of sparse networks at fixed points, on torch tensors."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from torch import Tensor

from besovbnn.likelihood.sparse import triton_kernels
from besovbnn.likelihood.sparse.node_table import BIAS, FLOOR, INPUTS, build_node_table
from besovbnn.networks.csr import CsrNetwork
from besovbnn.numerics.arrays import Array

MAX_SCRATCH_BYTES = 2**30  # keeps the offsets into the intermediate values within 32 bits


class TensorEvaluator:
    """Evaluates networks on `device` at the points x, of shape (n, d).

    x stays on the host if it needs over half of `memory_bytes`. Points are processed in chunks
    whose temporaries fit in the other half.
    """

    def __init__(self, x: Array, device: str, memory_bytes: int) -> None:
        self.device, self.scratch_bytes = device, min(MAX_SCRATCH_BYTES, memory_bytes // 2)
        x_device = device if x.nbytes < memory_bytes // 2 else "cpu"
        self.x = torch.from_numpy(np.array(x.T, order="C")).to(x_device)

    def evaluate_network(self, network: CsrNetwork) -> Array:
        """Return the output of `network` at every point, of shape (n,)."""
        dim, point_count = self.x.shape
        host_table, boundaries = build_node_table(network, dim)
        table = torch.from_numpy(host_table).to(self.device)
        intermediate_count = int(boundaries[-1])
        point_bytes = 8 * (1 + dim + 2 * intermediate_count)
        chunk_size = max(16, self.scratch_bytes // point_bytes // 16 * 16)
        output = np.empty(point_count)
        for first in range(0, point_count, chunk_size):
            x = self.x[:, first : first + chunk_size].to(self.device)
            intermediates = x.new_empty((intermediate_count, x.shape[1]))
            for start, stop in itertools.pairwise(boundaries.tolist()):
                intermediates[start:stop] = _evaluate_rows(
                    table[start:stop], x, intermediates[:start]
                )
            values = triton_kernels.sum_rows(table[intermediate_count:], x, intermediates)
            output[first : first + chunk_size] = values.cpu().numpy()
        return output


def _evaluate_rows(table: Tensor, x: Tensor, intermediates: Tensor) -> Tensor:
    """Return the value of each row of `table` at each point, of shape (rows, n)."""
    start = INPUTS + len(x)
    values = torch.addmm(table[:, BIAS, None], table[:, INPUTS:start], x)
    values.addmm_(table[:, start : start + len(intermediates)], intermediates)
    return values.clamp_(min=table[:, FLOOR, None])
