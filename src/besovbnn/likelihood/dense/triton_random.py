# mypy: allow-untyped-defs
"""Counter-based random numbers in float64, and the kernels that draw minibatches.

A number is a function of a chain's seed, the step, a stream and an index. So no generator has
state on the GPU, and a chain's numbers do not depend on the other chains of a launch. Triton's own
`rand` and `randn` have single precision.
"""

from __future__ import annotations

import math

import triton
import triton.language as tl
from torch import Tensor

UNIFORM_STREAM = tl.constexpr(0)
NORMAL_STREAM = tl.constexpr(1)
ROW_STREAM = tl.constexpr(2)
MASK_STREAM = tl.constexpr(3)
STREAM_COUNT = tl.constexpr(4)
FEISTEL_ROUNDS = tl.constexpr(6)  # with 4, the minibatch variance of a periodic column is biased
TAU = tl.constexpr(math.tau)
ROW_BLOCK_SIZE = 128
MASK_BLOCK_SIZE = 1024


@triton.jit
def _hash_counter(counter):
    """Return the output of the SplitMix64 generator for the uint64 `counter`."""
    z = counter * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


@triton.jit
def _derive_key(seed, step, stream):
    return _hash_counter((seed + step * STREAM_COUNT + stream).to(tl.uint64))


@triton.jit
def _draw_bits(key, indices):
    """Return 53 random bits for each of `indices`, as int64."""
    return (_hash_counter(key + indices) >> 11).to(tl.int64)


@triton.jit
def draw_uniform(seed, step, indices):
    """Return a uniform number in [0, 1) for each of `indices`. `seed` and `step` are int64."""
    return _draw_bits(_derive_key(seed, step, UNIFORM_STREAM), indices).to(tl.float64) * 2.0**-53


@triton.jit
def draw_normal(seed, step, indices):
    """Return a standard normal number for each of `indices`, by the Box-Muller transform."""
    key = _derive_key(seed, step, NORMAL_STREAM)
    first = _draw_bits(key, 2 * indices).to(tl.float64) * 2.0**-53
    second = _draw_bits(key, 2 * indices + 1).to(tl.float64) * 2.0**-53
    return tl.sqrt(-2 * tl.log(1 - first)) * tl.cos(second * TAU)


@triton.jit(do_not_specialize=["batch_size", "n", "side"])
def _draw_row_block(batch_rows, seed, step, batch_size, n, side, BLOCK_SIZE: tl.constexpr):
    """Evaluate a random permutation of range(n) at one block of range(batch_size).

    A Feistel network permutes range(side^2), and is applied until the result is below n (Black and
    Rogaway 2002). A random rotation then makes every row exactly equally likely.
    """
    chain, indices = tl.program_id(1), tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    key = _derive_key(tl.load(seed + chain), tl.load(step + chain), ROW_STREAM)
    rows, is_pending = indices.to(tl.int64), indices < batch_size
    while tl.max(is_pending.to(tl.int32)) > 0:
        left, right = rows // side, rows % side
        for feistel_round in tl.static_range(FEISTEL_ROUNDS):
            shift = _draw_bits(key, (1 + feistel_round * side + right).to(tl.uint64))
            left, right = right, (left + shift) % side
        rows = tl.where(is_pending, left * side + right, rows)
        is_pending = is_pending & (rows >= n)
    rows = (rows + _draw_bits(key, 0)) % n
    tl.store(batch_rows + chain * batch_size + indices, rows, indices < batch_size)


@triton.jit
def _draw_mask_block(mask, seed, step, size, threshold, BLOCK_SIZE: tl.constexpr):
    chain, indices = tl.program_id(1), tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    key = _derive_key(tl.load(seed + chain), tl.load(step + chain), MASK_STREAM)
    is_kept = _draw_bits(key, indices) < threshold
    tl.store(mask + chain * size + indices, is_kept.to(tl.float64), indices < size)


def draw_rows(batch_rows: Tensor, seed: Tensor, step: Tensor, n: int) -> None:
    """Fill each chain's row of `batch_rows` with distinct random indices below n."""
    chain_count, batch_size = batch_rows.shape
    _draw_row_block[triton.cdiv(batch_size, ROW_BLOCK_SIZE), chain_count](
        batch_rows,
        seed,
        step,
        batch_size,
        n,
        math.isqrt(n - 1) + 1,
        ROW_BLOCK_SIZE,
        enable_fp_fusion=False,
    )


def draw_mask(mask: Tensor, seed: Tensor, step: Tensor, keep_probability: float) -> None:
    """Fill `mask`, of shape (chain, ...), with independent zeros and ones."""
    size = mask[0].numel()
    _draw_mask_block[triton.cdiv(size, MASK_BLOCK_SIZE), len(mask)](
        mask,
        seed,
        step,
        size,
        int(keep_probability * 2**53),
        MASK_BLOCK_SIZE,
        enable_fp_fusion=False,
    )
