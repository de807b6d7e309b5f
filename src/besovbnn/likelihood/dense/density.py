"""The log-posterior of a fully connected network, as the samplers and optimisers evaluate it.

It is log prior - precision * (squared error) / 2. The squared error comes from the compiled CPU
code, or from a Python function (callback.py). tensor_density.py is the counterpart on a GPU.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from besovbnn.likelihood.dense.backprop import Workspace, backpropagate, load_weights
from besovbnn.likelihood.dense.latent import (
    LOGISTIC,
    LatentPrior,
    compute_log_prior,
    compute_weights,
)
from besovbnn.likelihood.dense.piecewise import backpropagate_piecewise
from besovbnn.likelihood.prefix_sums import PrefixSums, index_sample
from besovbnn.networks.dense import DenseShape
from besovbnn.numerics.arrays import Array
from besovbnn.numerics.jit import jit_no_alloc
from besovbnn.numerics.native import call_native

PIECEWISE_ROWS_PER_UNIT = (
    3  # piecewise evaluation costs as much as this many rows for each hidden unit
)


class DataRows(NamedTuple):
    """A sample, or the buffer for a minibatch of one."""

    x: Array  # (n, 1 + d), with a first column of ones
    y: Array  # (n,)
    mask: Array  # (n, depth, padded width) under dropout; otherwise empty
    prefix_sums: PrefixSums  # of the rows if `is_piecewise`; otherwise a placeholder
    callback_address: int = 0  # of a function that replaces the network, or 0

    @classmethod
    def create(cls, x: Array, y: Array, shape: DenseShape | None = None) -> Self:
        """Store x, of shape (n, d), and y, sorted if networks of `shape` are faster piecewise."""
        is_piecewise = (
            shape is not None
            and shape.dim == 1
            and len(y) > PIECEWISE_ROWS_PER_UNIT * shape.depth * shape.width
        )
        x, y, prefix_sums = index_sample(x, y, is_piecewise)
        x = np.column_stack([np.ones(len(y)), x])
        return cls(x, y, np.zeros((0, 0, 0)), prefix_sums)

    @property
    def is_piecewise(self) -> bool:
        """Whether the squared error is computed from the prefix sums (piecewise.py)."""
        return len(self.prefix_sums.x) > 2


class LogDensity(NamedTuple):
    """The prior and data, which chains share, and the buffers of one chain."""

    workspace: Workspace
    prior: LatentPrior
    data: DataRows
    batch: DataRows
    row_order: NDArray[np.int32]  # a permutation of the rows, which starts with the minibatch
    keep_probability: float  # of each unit in each row of a minibatch, under dropout
    precision: Array  # (1,): of the noise
    weights: Array  # (T,), at the last position evaluated
    weight_derivatives: Array  # (T,): of the weights with respect to the position
    output_buffer: Array  # (1 + T,): the squared error, and minus half its gradient in the weights

    @classmethod
    def create(
        cls,
        shape: DenseShape,
        prior: LatentPrior,
        data: DataRows,
        batch_size: int,
        keep: float = 1.0,
    ) -> Self:
        """Allocate one chain's buffers. A `keep` probability below 1 gives minibatches dropout."""
        row_count = min(batch_size, len(data.y))
        batch = DataRows.create(np.zeros((row_count, shape.dim)), np.zeros(row_count))
        if keep < 1:
            batch = batch._replace(mask=np.zeros((row_count, shape.depth, shape.padded_width)))
        order = np.arange(len(data.y), dtype=np.int32)
        vectors = np.ones(1), np.zeros(shape.size), np.ones(shape.size), np.zeros(1 + shape.size)
        return cls(Workspace.create(shape), prior, data, batch, order, keep, *vectors)

    def copy(self) -> Self:
        """Return a density with the same prior and data, and with new buffers."""
        shape, batch_size = self.workspace.shape, len(self.batch.y)
        return self.create(shape, self.prior, self.data, batch_size, self.keep_probability)


@jit_no_alloc
def compute_squared_error(
    density: LogDensity, rows: DataRows, position: Array, with_gradient: bool
) -> float:
    """Return the sum of squared errors on `rows`, which is `density.data` or `density.batch`.

    If `with_gradient`, density.output_buffer[1:] is filled too.
    """
    compute_weights(density.prior, position, density.weights, density.weight_derivatives)
    if rows.callback_address:
        density.output_buffer[0] = np.nan  # remains if the callback fails
        call_native(rows.callback_address, ())
        return density.output_buffer[0]
    workspace, weights = density.workspace, density.weights
    gradient = density.output_buffer[1 : 1 + len(weights) * with_gradient]
    load_weights(workspace, weights)
    if len(rows.prefix_sums.x) > 2:  # rows.is_piecewise: Numba does not compile properties
        return backpropagate_piecewise(workspace, weights, rows.prefix_sums, rows.mask, gradient)
    return backpropagate(workspace, weights, rows.x, rows.y, rows.y[:0], rows.mask, gradient)


@jit_no_alloc
def add_likelihood_gradient(
    density: LogDensity, rows: DataRows, position: Array, gradient: Array
) -> float:
    """Add the log-likelihood's gradient to `gradient`, and return the squared error.

    Both are estimated on `rows`, and scaled to the size of the whole sample.
    """
    batch_scale = len(density.data.y) / len(rows.y)
    error = compute_squared_error(density, rows, position, True)
    factor, error_gradient = batch_scale * density.precision[0], density.output_buffer[1:]
    if density.prior.family == LOGISTIC:
        for i in range(len(position)):
            error_gradient[i] *= density.weight_derivatives[i]
    for i in range(len(position)):
        gradient[i] += factor * error_gradient[i]
    return batch_scale * error


@jit_no_alloc
def compute_log_density(density: LogDensity, position: Array, gradient: Array) -> float:
    """Return the log-posterior, up to a constant, and write its gradient to `gradient`."""
    log_prior = compute_log_prior(density.prior, position, gradient)
    error = add_likelihood_gradient(density, density.data, position, gradient)
    return log_prior - density.precision[0] * error / 2


@jit_no_alloc
def draw_batch(rng: Generator, density: LogDensity) -> None:
    """Fill `density.batch` with rows drawn without replacement, and with their dropout masks."""
    data, batch, order = density.data, density.batch, density.row_order
    for i in range(len(batch.y)):  # a partial Fisher-Yates shuffle
        j = i + int(rng.random() * (len(order) - i))
        row = order[j]
        order[i], order[j] = row, order[i]
        batch.y[i] = data.y[row]
        for axis in range(data.x.shape[1]):
            batch.x[i, axis] = data.x[row, axis]
    if len(batch.mask):
        counter = np.uint64(rng.random() * 2.0**53)
        threshold, mask = np.uint64(density.keep_probability * 2.0**53), batch.mask.flat
        for i in range(batch.mask.size):
            random_bits = _hash_counter(counter + np.uint64(i)) >> np.uint64(11)
            mask[i] = 1.0 if random_bits < threshold else 0.0


@jit_no_alloc
def _hash_counter(counter: np.uint64) -> np.uint64:
    """Return an output of the SplitMix64 generator, which vectorises where NumPy's does not."""
    z = counter * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
