"""Sparse ReLU networks stored layer by layer, and a builder for explicit constructions."""

from __future__ import annotations

__lazy_modules__ = ["besovbnn.networks.csr"]

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from besovbnn.networks.csr import CsrNetwork, evaluate_network
from besovbnn.numerics.arrays import Array
from besovbnn.validation import validate_points

# A (outputs, inputs + 1) matrix: each row is an affine function of a layer, with its bias last.
type AffineMap = sparse.csr_array


class NetworkSize(NamedTuple):
    """The hidden layer count, largest width, non-zero count and largest absolute parameter."""

    depth: int
    width: int
    sparsity: int
    bound: float


@dataclass(frozen=True, eq=False)
class ReluNetwork:
    """A sparse ReLU network with a scalar output.

    Attributes
    ----------
    layers : tuple of scipy.sparse.csr_array
        One (units, inputs + 1) matrix per layer, with the biases in the last column. The ReLU is
        applied after every layer except the last.
    """

    layers: tuple[AffineMap, ...]

    @property
    def size(self) -> NetworkSize:
        """The network's actual `depth`, `width`, `sparsity` and `bound`."""
        return NetworkSize(
            len(self.layers) - 1,
            max(layer.shape[0] for layer in self.layers),
            sum(int(layer.count_nonzero()) for layer in self.layers),
            max(float(abs(layer).max()) for layer in self.layers),
        )

    def predict(self, x_new: ArrayLike) -> Array:
        """Evaluate the network.

        Parameters
        ----------
        x_new : array_like, shape (m,) or (m, d)

        Returns
        -------
        ndarray, shape (m,)

        Raises
        ------
        ValueError
            If `x_new` is not finite or does not have d columns.
        """
        x = validate_points("x_new", x_new, self.layers[0].shape[1] - 1)
        return evaluate_network(self._convert_to_csr(), np.ascontiguousarray(x.T))

    def _convert_to_csr(self) -> CsrNetwork:
        """Number the nodes as `CsrNetwork` does: the constant 1, the inputs, then each layer."""
        layers = [layer.sorted_indices() for layer in self.layers]
        parents, first_input = [], 1
        for layer in layers:
            bias_column = layer.shape[1] - 1
            parents.append(np.where(layer.indices == bias_column, 0, first_input + layer.indices))
            first_input += bias_column
        input_degrees = np.zeros(layers[0].shape[1], np.int64)
        degrees = np.concatenate([input_degrees, *(np.diff(layer.indptr) for layer in layers)])
        is_hidden = np.zeros(len(degrees), bool)
        is_hidden[len(input_degrees) : -1] = True
        starts = np.cumulative_sum(degrees, include_initial=True)
        weights = np.concatenate([layer.data for layer in layers])
        return CsrNetwork(starts, np.concatenate(parents, dtype=np.int64), weights, is_hidden)


def add_bias(values: AffineMap, biases: ArrayLike) -> AffineMap:
    """Add `biases`, a scalar or one value per row, to the affine functions `values`."""
    row_count, column_count = values.shape
    indices = np.arange(row_count), np.full(row_count, column_count - 1)
    return values + sparse.csr_array((np.full(row_count, biases, float), indices), values.shape)


class NetworkBuilder:
    """Build a network on `dim` inputs, one layer at a time.

    Values are affine functions of the most recent layer, initially of `inputs`. Adding a layer
    invalidates all earlier values.
    """

    def __init__(self, dim: int) -> None:
        self.inputs: AffineMap = sparse.eye_array(dim, dim + 1, format="csr")
        self.layers: list[AffineMap] = []

    def add_layer(self, *groups: AffineMap) -> list[AffineMap]:
        """Add one ReLU unit per row of `groups`, and return the outputs in the same groups."""
        self.layers.append(sparse.vstack(groups, format="csr"))
        ends = np.cumsum([group.shape[0] for group in groups])
        units = sparse.eye_array(ends[-1], ends[-1] + 1, format="csr")
        return [units[end - group.shape[0] : end] for group, end in zip(groups, ends, strict=True)]

    def add_square(self, values: AffineMap, depth: int) -> AffineMap:
        """Add `depth` layers that give t^2 within 4^-(depth+1) on [0,1] (Yarotsky 2017)."""
        sawtooth = total = values
        for level in range(1, depth + 1):
            left, right, total = self.add_layer(sawtooth, add_bias(sawtooth, -0.5), total)
            sawtooth = 2 * left - 4 * right
            total = total - sawtooth / 4.0**level
        return total

    def add_product(self, first: AffineMap, second: AffineMap, depth: int) -> AffineMap:
        """Approximate uv = ((u+v)/2)^2 - (|u-v|/2)^2 on [0,1]^2. It is exact where uv = 0."""
        half_difference = (first - second) / 2
        mean, *parts = self.add_layer((first + second) / 2, half_difference, -half_difference)
        squares = self.add_square(sparse.vstack([mean, parts[0] + parts[1]], "csr"), depth)
        return squares[: mean.shape[0]] - squares[mean.shape[0] :]

    def build_network(self, values: AffineMap, weights: ArrayLike, bias: float = 0) -> ReluNetwork:
        """Return the network whose output is `weights @ values + bias`."""
        output = add_bias(sparse.csr_array(np.atleast_2d(weights)) @ values, bias)
        return ReluNetwork((*self.layers, output))
