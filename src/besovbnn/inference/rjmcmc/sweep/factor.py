"""The Gaussian conditional of the amplitudes under the surrogate prior, in square-root form.

Let A be the conditional's precision matrix, and b the log-likelihood's gradient at zero. The rows
of the `matrix` T satisfy T A T' = I, so each is a combination of features that is orthonormal under
A. The amplitudes are T'(T b + noise), and the noise is standard normal under the conditional.

T need not be triangular. A reflection leaves a feature in one row only, so deleting that row
removes the feature. A new feature adds one row. Either way, the row's `compute_log_gain` is the
change in the log marginal likelihood. Rounding errors grow as the square root of the condition
number of A.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from besovbnn.numerics import simd
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit, jit_inline
from besovbnn.numerics.simd import LANES, add_block, dot_blocks


class Factor(NamedTuple):
    """T, with one column per feature slot. The functions read its first `width` columns."""

    matrix: Array  # (capacity, capacity)
    mean: Array  # (capacity,): T b
    noise: Array  # (capacity,)
    row_weights: Array  # (capacity,): the input of `combine_rows`
    combination: Array  # (capacity,): its output


@jit
def create_factor(capacity: int) -> Factor:
    """Return a factor without rows. `capacity` is a multiple of LANES."""
    vectors = np.zeros((4, capacity))
    return Factor(np.zeros((capacity, capacity)), vectors[0], vectors[1], vectors[2], vectors[3])


@jit_inline
def combine_rows(factor: Factor, row_count: int, width: int) -> None:
    """Set `combination` to the sum of the first `row_count` rows, times their `row_weights`."""
    for column in range(0, width, LANES):
        total = simd.broadcast_zero()
        for row in range(row_count):
            entries = simd.load_vector(factor.matrix[row], column)
            total = simd.add_product(total, simd.broadcast_scalar(factor.row_weights, row), entries)
        simd.store_vector(factor.combination, column, total)


@jit_inline
def compute_log_gain(factor: Factor, row: int, slot: int) -> float:
    """Return the log factor of the marginal likelihood from the only `row` that involves `slot`."""
    volume = math.sqrt(2 * math.pi) * abs(factor.matrix[row, slot])
    return 0.5 * factor.mean[row] ** 2 + math.log(volume)


@jit_inline
def isolate_feature(factor: Factor, slot: int, row_count: int, width: int) -> None:
    """Reflect the first `row_count` rows, so that only the last of them involves `slot`."""
    matrix, mean, noise, normal, combination = factor
    last, squares, mean_product, noise_product = row_count - 1, 0.0, 0.0, 0.0
    for row in range(last):
        normal[row] = entry = matrix[row, slot]
        squares += entry * entry
        mean_product += entry * mean[row]
        noise_product += entry * noise[row]
    # The sign avoids cancellation. It does not switch at 0, where rounding would often decide it.
    norm = math.sqrt(squares + matrix[last, slot] ** 2)
    norm = norm if matrix[last, slot] > -0.4 * norm else -norm
    normal[last] = matrix[last, slot] + norm
    mean_product += normal[last] * mean[last]
    noise_product += normal[last] * noise[last]
    combine_rows(factor, row_count, width)
    scale = -1 / (norm * normal[last])
    for row in range(row_count):
        weight = scale * normal[row]
        add_block(matrix[row], 0, weight, combination, 0, width)
        mean[row] += weight * mean_product
        noise[row] += weight * noise_product
    for row in range(last):
        matrix[row, slot] = 0.0


@jit_inline
def append_feature(
    factor: Factor,
    slot: int,
    rows: tuple[int, int, int],
    width: int,
    precisions: Array,
    gradient: float,
) -> None:
    """Write the row of a new feature, whose row of A is `precisions` and element of b `gradient`.

    With `rows` = (gap_start, gap_stop, new_row), the rows in the gap are those of removed features,
    and are ignored. The new row's noise is left to the caller.
    """
    matrix, mean, _, weights, combination = factor
    (gap_start, gap_stop, new_row), schur_complement = rows, precisions[slot]
    for row in range(new_row):
        weight = 0.0
        if not gap_start <= row < gap_stop:
            weight = dot_blocks(matrix[row], 0, precisions, 0, width)
        weights[row] = weight
        schur_complement -= weight * weight
        gradient -= weight * mean[row]
    combine_rows(factor, new_row, width)
    sd, zero = 1 / math.sqrt(schur_complement), simd.broadcast_zero()
    for column in range(0, width, LANES):
        entries = simd.load_vector(combination, column)
        entries = simd.add_product(zero, simd.broadcast_value(-sd), entries)
        simd.store_vector(matrix[new_row], column, entries)
    matrix[new_row, slot], mean[new_row] = sd, sd * gradient


@jit_inline
def move_row(factor: Factor, source: int, target: int, width: int) -> None:
    """Overwrite the row `target` with the row `source`."""
    for column in range(0, width, LANES):
        entries = simd.load_vector(factor.matrix[source], column)
        simd.store_vector(factor.matrix[target], column, entries)
    factor.mean[target], factor.noise[target] = factor.mean[source], factor.noise[source]
