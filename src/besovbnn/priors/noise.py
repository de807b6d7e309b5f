"""The conjugate prior on an unknown noise variance, used by every inference method."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from besovbnn.numerics.arrays import Array


class NoisePrior(NamedTuple):
    """The Gamma(`shape`, `rate`) prior on the noise precision 1 / noise_sd^2."""

    shape: float
    rate: float

    @classmethod
    def from_data(cls, y: Array) -> Self:
        """Return the prior equivalent to one residual of size sd(y) / 100, for y of shape (n,)."""
        variance = float(np.var(y))
        if not variance > 0:
            raise ValueError("y is constant, so its noise cannot be inferred: give noise_sd")
        return cls(0.5, 0.5e-4 * variance)

    def draw_precision(self, rng: Generator, squared_error: float, n: int) -> float:
        """Draw the precision from its full conditional, given the sum of n squared residuals."""
        return float(rng.gamma(self.shape + n / 2) / (self.rate + squared_error / 2))

    def compute_min_sd(self, n: int) -> float:
        """Return a practical lower bound on posterior draws of noise_sd from n observations."""
        return (self.rate / (n + 100)) ** 0.5


type Noise = float | NoisePrior  # a known precision, or its prior


def get_initial_precision(noise: Noise, y: Array) -> float:
    """Return the precision if it is known, and otherwise 1 / var(y)."""
    return 1 / float(np.var(y)) if isinstance(noise, NoisePrior) else noise
