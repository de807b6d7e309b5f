# mypy: allow-untyped-defs
"""The forward and backward passes of a small fully connected network as one Triton kernel.

Activations stay in registers. All arithmetic is float64. Partial sums are added in a fixed order,
so results are reproducible.
"""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from besovbnn.likelihood.dense.torch_kernels import NetworkTensors
from besovbnn.networks.dense import DenseShape

BLOCK_SIZE = 32  # rows per loop iteration
PROGRAM_COUNT = 528  # 4 for each multiprocessor of an H100
MIN_DOT_SIZE = 16  # tl.dot needs each side of its operands to be at least this


def supports_shape(shape: DenseShape) -> bool:
    """Return whether the network is small enough for the kernel."""
    return shape.dim < 32 and shape.depth <= (3 if shape.width <= 32 else 2) and shape.width <= 64


@triton.jit
def _add_product(total, left, right):
    return tl.dot(left, right, total, input_precision="ieee", out_dtype=tl.float64)


@triton.jit
def _apply_relu(z, mask, rows, row_mask, layer, DEPTH: tl.constexpr, MASK_WIDTH: tl.constexpr):
    """Apply the ReLU, which propagates NaN, and the dropout mask unless MASK_WIDTH is 0."""
    values = tl.where(z < 0.0, 0.0, z)
    if MASK_WIDTH > 0:
        units = tl.arange(0, z.shape[1])[None, :]
        offsets = (rows[:, None] * DEPTH + layer) * MASK_WIDTH + units
        values *= tl.load(mask + offsets, row_mask[:, None] & (units < MASK_WIDTH), 0.0)
    return values


@triton.jit
def _backpropagate_chunk(
    weights, x, y, batch_rows, mask, remaining, partial_sums, n, chunk_size,
    SIZE: tl.constexpr, IS_MINIBATCH: tl.constexpr,
    INPUT_COUNT: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, MASK_WIDTH: tl.constexpr,
    INPUT_TILE: tl.constexpr, UNIT_TILE: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    """Compute the output for one chunk of the n rows of one chain.

    Hidden layer k has the (input, unit) weight matrix wk, the biases bk and the activations hk.
    The first row of w1 holds its biases. Layers beyond DEPTH are removed at compile time.
    """
    chunk, chain = tl.program_id(0), tl.program_id(1)
    weights += chain * SIZE
    mask += chain * n * DEPTH * MASK_WIDTH
    inputs, units = tl.arange(0, INPUT_TILE), tl.arange(0, UNIT_TILE)
    unit_mask, layer_size = units < WIDTH, WIDTH * (WIDTH + 1)
    # Offsets into the parameter vector. Layer 3 has those of layer 2 plus layer_size.
    w1_offsets = inputs[:, None] + units[None, :] * INPUT_COUNT
    w1_mask = (inputs[:, None] < INPUT_COUNT) & unit_mask[None, :]
    b2_offsets = WIDTH * INPUT_COUNT + units * (WIDTH + 1)
    w2_offsets = b2_offsets[None, :] + 1 + units[:, None]
    w2_mask = unit_mask[:, None] & unit_mask[None, :]
    output_offset = WIDTH * INPUT_COUNT + (DEPTH - 1) * layer_size

    w1 = tl.load(weights + w1_offsets, w1_mask, 0.0)
    w_out = tl.load(weights + output_offset + 1 + units, unit_mask, 0.0)
    w2 = tl.load(weights + w2_offsets, w2_mask & (DEPTH > 1), 0.0)
    b2 = tl.load(weights + b2_offsets, unit_mask & (DEPTH > 1), 0.0)
    w3 = tl.load(weights + w2_offsets + layer_size, w2_mask & (DEPTH > 2), 0.0)
    b3 = tl.load(weights + b2_offsets + layer_size, unit_mask & (DEPTH > 2), 0.0)
    b_out = tl.load(weights + output_offset)
    zeros = tl.zeros((BLOCK_SIZE, UNIT_TILE), tl.float64)
    grad_w1 = tl.zeros((INPUT_TILE, UNIT_TILE), tl.float64)
    grad_w2 = tl.zeros((UNIT_TILE, UNIT_TILE), tl.float64)
    grad_w3, grad_b2, grad_b3, grad_w_out = grad_w2, zeros, zeros, zeros
    squares, grad_b_out = tl.zeros((BLOCK_SIZE,), tl.float64), tl.zeros((BLOCK_SIZE,), tl.float64)

    end = tl.where(tl.load(remaining + chain) > 0, tl.minimum((chunk + 1) * chunk_size, n), 0)
    for first in range(chunk * chunk_size, end, BLOCK_SIZE):
        rows = first + tl.arange(0, BLOCK_SIZE)
        row_mask = rows < n
        if IS_MINIBATCH:
            data_rows = tl.load(batch_rows + chain * n + rows, row_mask, 0)
        else:
            data_rows = rows.to(tl.int64)
        x_mask = row_mask[:, None] & (inputs[None, :] < INPUT_COUNT)
        points = tl.load(x + data_rows[:, None] * INPUT_COUNT + inputs[None, :], x_mask, 0.0)
        z1 = _add_product(zeros, points, w1)
        h1 = _apply_relu(z1, mask, rows, row_mask, 0, DEPTH, MASK_WIDTH)
        h_last = h1
        if DEPTH > 1:
            z2 = _add_product(zeros, h1, w2) + b2[None, :]
            h2 = _apply_relu(z2, mask, rows, row_mask, 1, DEPTH, MASK_WIDTH)
            h_last = h2
        if DEPTH > 2:
            z3 = _add_product(zeros, h2, w3) + b3[None, :]
            h_last = _apply_relu(z3, mask, rows, row_mask, 2, DEPTH, MASK_WIDTH)
        f = b_out + tl.sum(h_last * w_out[None, :], 1)
        residual = tl.where(row_mask, tl.load(y + data_rows, row_mask, 0.0) - f, 0.0)
        squares += residual * residual
        grad_b_out += residual
        grad_w_out += residual[:, None] * h_last
        delta = tl.where(h_last > 0.0, residual[:, None] * w_out[None, :], 0.0)
        if DEPTH > 2:
            grad_w3, grad_b3 = _add_product(grad_w3, tl.trans(h2), delta), grad_b3 + delta
            delta = tl.where(h2 > 0.0, _add_product(zeros, delta, tl.trans(w3)), 0.0)
        if DEPTH > 1:
            grad_w2, grad_b2 = _add_product(grad_w2, tl.trans(h1), delta), grad_b2 + delta
            delta = tl.where(h1 > 0.0, _add_product(zeros, delta, tl.trans(w2)), 0.0)
        grad_w1 = _add_product(grad_w1, tl.trans(points), delta)

    out = partial_sums + (chain * tl.num_programs(0) + chunk) * (1 + SIZE)
    tl.store(out, tl.sum(squares))
    tl.store(out + 1 + w1_offsets, grad_w1, w1_mask)
    if DEPTH > 1:
        tl.store(out + 1 + w2_offsets, grad_w2, w2_mask)
        tl.store(out + 1 + b2_offsets, tl.sum(grad_b2, 0), unit_mask)
    if DEPTH > 2:
        tl.store(out + 1 + w2_offsets + layer_size, grad_w3, w2_mask)
        tl.store(out + 1 + b2_offsets + layer_size, tl.sum(grad_b3, 0), unit_mask)
    tl.store(out + 1 + output_offset, tl.sum(grad_b_out))
    tl.store(out + 2 + output_offset + units, tl.sum(grad_w_out, 0), unit_mask)


def backpropagate(shape: DenseShape, tensors: NetworkTensors) -> None:
    """Do what `torch_kernels.backpropagate` does, if `supports_shape(shape)`."""
    weights, x, y, batch_rows, mask, remaining, output = tensors
    chain_count, n = len(weights), len(y) if batch_rows is None else batch_rows.shape[1]
    chunk_size = BLOCK_SIZE * triton.cdiv(n, BLOCK_SIZE * max(PROGRAM_COUNT // chain_count, 1))
    chunk_count = triton.cdiv(n, chunk_size)
    partial_sums = weights.new_empty((chain_count, chunk_count, 1 + shape.size))
    _backpropagate_chunk[chunk_count, chain_count](
        weights, x, y, batch_rows, y if mask is None else mask, remaining, partial_sums,
        n, chunk_size,
        SIZE=shape.size,
        IS_MINIBATCH=batch_rows is not None,
        INPUT_COUNT=1 + shape.dim,
        DEPTH=shape.depth,
        WIDTH=shape.width,
        MASK_WIDTH=0 if mask is None else shape.width,
        INPUT_TILE=max(triton.next_power_of_2(1 + shape.dim), MIN_DOT_SIZE),
        UNIT_TILE=max(triton.next_power_of_2(shape.width), MIN_DOT_SIZE),
        BLOCK_SIZE=BLOCK_SIZE,
        num_warps=4,
        enable_fp_fusion=True,
    )  # fmt: skip
    torch.sum(partial_sums, 1, out=output)
