"""The networks that a sampler drew, and their evaluation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from besovbnn.likelihood.devices import create_evaluator, select_device
from besovbnn.likelihood.sparse.backend import compute_squared_error, create_cpu_backend
from besovbnn.networks.csr import CsrNetwork, evaluate_network, find_breakpoints
from besovbnn.networks.dense import DenseShape
from besovbnn.numerics.arrays import Array, IntArray

MAX_DIRECT_POINTS = 2000  # in d = 1, more points are interpolated between the breakpoints


@dataclass(frozen=True)
class NetworkDraws:
    """Networks on `dim` inputs in CSR form, concatenated.

    `nodes[i]` counts the nodes of network i. `degree` and `rectified` have one entry per node, and
    `parent` and `weight` one per edge. Unless `device` is "cpu", a GPU may evaluate them.
    """

    dim: int
    nodes: IntArray
    degree: IntArray
    rectified: NDArray[np.bool_]
    parent: IntArray
    weight: Array
    device: str = "cpu"

    def __post_init__(self) -> None:
        """Validate every index, since compiled code has no bounds checks."""
        if not (
            self.dim >= 1
            and (self.nodes > self.dim + 1).all()
            and self.nodes.sum() == len(self.degree) == len(self.rectified)
            and (self.degree >= 0).all()
            and self.degree.sum() == len(self.parent) == len(self.weight)
            and np.isfinite(self.weight).all()
        ):
            raise ValueError("the networks' arrays have inconsistent lengths or non-finite weights")
        first_nodes = np.repeat(self.nodes.cumsum() - self.nodes, self.nodes)
        child = np.repeat(np.arange(len(self.degree)) - first_nodes, self.degree)
        if ((self.parent < 0) | (self.parent >= child)).any():
            raise ValueError("a network's nodes are not in topological order")

    @classmethod
    def from_networks(cls, networks: Sequence[CsrNetwork], dim: int, device: str) -> Self:
        """Concatenate networks on `dim` inputs."""
        starts, parents, weights, rectified = zip(*networks, strict=True)
        nodes, degrees = np.array(list(map(len, rectified))), list(map(np.diff, starts))
        arrays = [np.concatenate(parts) for parts in (degrees, rectified, parents, weights)]
        return cls(dim, nodes, arrays[0], arrays[1], arrays[2], arrays[3], device)

    @classmethod
    def from_dense_weights(cls, shape: DenseShape, weights: Array, device: str) -> Self:
        """Convert fully connected networks, with `weights` of shape (network, parameter)."""
        degree, parent, inputs = [0] * (1 + shape.dim), [], range(1, 1 + shape.dim)
        for unit_count, edge_count in (layer.shape for layer in shape.split_layers(weights[0])):
            degree += [edge_count] * unit_count
            parent += [0, *inputs] * unit_count
            inputs = range(inputs.stop, inputs.stop + unit_count)
        rectified = [False] * (1 + shape.dim) + [True] * (shape.depth * shape.width) + [False]
        count = len(weights)
        return cls(
            shape.dim,
            np.full(count, len(degree)),
            np.tile(degree, count),
            np.tile(rectified, count),
            np.tile(parent, count),
            weights.ravel(),
            device,
        )

    def select_networks(self, is_kept: NDArray[np.bool_]) -> Self:
        """Return the networks at which `is_kept`, of shape (network,), is true."""
        node_mask = np.repeat(is_kept, self.nodes)
        edge_mask = np.repeat(node_mask, self.degree)
        nodes = self.nodes[is_kept], self.degree[node_mask], self.rectified[node_mask]
        edges = self.parent[edge_mask], self.weight[edge_mask]
        return type(self)(self.dim, *nodes, *edges, self.device)

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[CsrNetwork]:
        offsets, first_node = np.append(0, self.degree.cumsum()), 0
        for node_count in self.nodes:
            start = offsets[first_node : first_node + node_count + 1]
            edges = slice(start[0], start[-1])
            rectified = self.rectified[first_node : first_node + node_count]
            yield CsrNetwork(start - start[0], self.parent[edges], self.weight[edges], rectified)
            first_node += node_count

    def _iterate_splines(self, x: Array) -> Iterator[tuple[Array, Array]]:
        """In d = 1, yield each network's breakpoints over the range of x, and its values there."""
        low, high = x.min(), x.max()
        for network in self:
            breakpoints = find_breakpoints(network, low, high)
            yield breakpoints, evaluate_network(network, breakpoints[None])

    def iterate_values(self, x: Array) -> Iterator[Array]:
        """Yield each network's values at x, of shape (point, d)."""
        if self.dim == 1 and len(x) > MAX_DIRECT_POINTS:
            return (np.interp(x[:, 0], *spline) for spline in self._iterate_splines(x))
        device = select_device("cpu" if self.device == "cpu" else "auto", len(x), self.dim)
        return map(create_evaluator(x, device), self)

    def predict(self, x: Array) -> Array:
        """Evaluate every network at x. The result has shape (network, point)."""
        result = np.empty((len(self), len(x)))
        for row, values in zip(result, self.iterate_values(x), strict=True):
            row[:] = values
        return result

    def compute_mean(self, x: Array) -> Array:
        """Average the networks at each point, without holding all their values."""
        if self.dim > 1 or len(x) <= MAX_DIRECT_POINTS:
            return sum(self.iterate_values(x), np.zeros(len(x))) / len(self)
        splines = list(self._iterate_splines(x))
        while len(splines) > 1:  # summing in pairs costs m log m, for m breakpoints in all
            first, second, *splines = splines
            grid = np.union1d(first[0], second[0])
            splines.append((grid, np.interp(grid, *first) + np.interp(grid, *second)))
        return np.interp(x[:, 0], *splines[0]) / len(self)

    def compute_distances(self, x: Array, target: Array) -> Array:
        """Compute each network's root mean square distance from the values `target` at x."""
        if self.dim > 1:
            norms = [np.linalg.norm(values - target) for values in self.iterate_values(x)]
            return np.array(norms) / len(x) ** 0.5
        backend = create_cpu_backend(x, target)
        errors = [compute_squared_error(backend, network) for network in self]
        return np.sqrt(np.array(errors) / len(x))

    def compute_sup_norms(self, x: Array) -> Array:
        """Compute each network's max |f|: over the range of x if d = 1, else at x."""
        if self.dim == 1:
            return np.array([np.abs(values).max() for _, values in self._iterate_splines(x)])
        return np.array([np.abs(values).max() for values in self.iterate_values(x)])
