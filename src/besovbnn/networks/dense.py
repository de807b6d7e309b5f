"""The parameter layout of a fully connected ReLU network."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from besovbnn.numerics.simd import LANES
from besovbnn.theory.spaces import count_parameters


class DenseShape(NamedTuple):
    """`depth` hidden ReLU layers of `width` units on `dim` inputs, and one linear output.

    The parameters are one vector, ordered by layer and then by unit. Each unit has its bias and
    then its incoming weights.
    """

    dim: int
    depth: int
    width: int

    @property
    def size(self) -> int:
        """The number of parameters, T."""
        return count_parameters(*self)

    @property
    def padded_width(self) -> int:
        """The width, rounded up to a multiple of the SIMD vector length."""
        return math.ceil(self.width / LANES) * LANES

    def split_layers(self, parameters: Any) -> list[Any]:
        """Split a (..., size) array or tensor into one (..., units, 1 + inputs) view per layer."""
        views, start = [], 0
        for layer in range(self.depth + 1):
            unit_count = self.width if layer < self.depth else 1
            end = start + unit_count * (1 + (self.width if layer else self.dim))
            views.append(parameters[..., start:end].reshape(*parameters.shape[:-1], unit_count, -1))
            start = end
        return views
