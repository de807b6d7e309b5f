# mypy: allow-untyped-defs
"""The weighted sum of a node table's output rows, as a Triton kernel that stores no row's values.

All arithmetic is float64, so torch's TF32 settings cannot affect a prediction.
"""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from besovbnn.likelihood.sparse import node_table

FLOOR = tl.constexpr(node_table.FLOOR)
COEFFICIENT = tl.constexpr(node_table.COEFFICIENT)
BIAS = tl.constexpr(node_table.BIAS)
INPUTS = tl.constexpr(node_table.INPUTS)

BLOCK_SIZE = 512  # points per program


# The sizes vary between calls, and Triton would otherwise compile again for multiples of 16.
@triton.jit(do_not_specialize=["row_count", "column_count", "x_stride", "node_count", "n"])
def _sum_block(
    table, row_count, column_count, x, x_stride, intermediates, node_count, n, out,
    DIM: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    """Compute the weighted sum of the rows on one block of points."""
    points = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = points < n
    total = tl.zeros((BLOCK_SIZE,), tl.float64)
    for index in range(row_count):
        row = table + index * column_count
        values = tl.zeros((BLOCK_SIZE,), tl.float64) + tl.load(row + BIAS)
        for axis in tl.static_range(DIM):
            inputs = tl.load(x + axis * x_stride.to(tl.int64) + points, mask, 0.0)
            values += tl.load(row + INPUTS + axis) * inputs
        for node in range(node_count):
            inputs = tl.load(intermediates + node * n + points, mask, 0.0)
            values += tl.load(row + INPUTS + DIM + node) * inputs
        floor = tl.load(row + FLOOR)
        total += tl.load(row + COEFFICIENT) * tl.where(values > floor, values, floor)
    tl.store(out + points, total, mask)


def sum_rows(table: Tensor, x: Tensor, intermediates: Tensor) -> Tensor:
    """Return the weighted sum of the rows of `table` at the points x, of shape (d, n).

    `intermediates`, of shape (nodes, n), has the values of the nodes that the rows read.
    """
    out = x.new_empty(x.shape[1])
    pointer = intermediates if len(intermediates) else x  # an empty tensor has no valid pointer
    _sum_block[(triton.cdiv(len(out), BLOCK_SIZE),)](
        table, *table.shape, x, x.stride(0), pointer, *intermediates.shape, out, len(x), BLOCK_SIZE,
        enable_fp_fusion=True,
    )  # fmt: skip
    return out
