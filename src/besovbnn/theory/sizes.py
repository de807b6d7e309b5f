"""A network class at one sample size, and the thresholds that the contraction theorem uses."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

from besovbnn.theory.sensitivity import log_lipschitz
from besovbnn.theory.spaces import Besov, Constants, count_parameters


@dataclass(frozen=True)
class Sizes:
    """The sample size n, with the depth L, width W, sparsity S and parameter bound B at that n.

    L, W and S are real-valued, so that rounding does not distort trends in n.
    """

    space: Besov
    n: int
    depth: float
    width: float
    sparsity: float
    bound: float

    @classmethod
    def from_schedule(cls, space: Besov, n: int, constants: Constants | None = None) -> Self:
        """Return the sizes of `space.schedule(n, constants)`."""
        return cls(space, n, *space.schedule(n, constants)[1:])

    @property
    def parameters(self) -> float:
        """T, the number of weights and biases."""
        return count_parameters(self.space.dim, self.depth, self.width)  # type: ignore[arg-type]

    @property
    def log_share(self) -> float:
        """log(S/T), where S/T is the fraction of parameters that may be non-zero."""
        return math.log(self.sparsity / self.parameters)

    @property
    def log_bound(self) -> float:
        """log B."""
        return math.log(self.bound)

    @property
    def log_lipschitz_constant(self) -> float:
        """log Lambda, which bounds the change in the output per unit change in the parameters."""
        return log_lipschitz(math.ceil(self.depth), self.width, self.bound, self.space.dim)

    @property
    def log_rate(self) -> float:
        """log eps_n, where eps_n is the contraction rate."""
        return math.log(self.space.theorem_rate(self.n))

    @property
    def budget(self) -> float:
        """n eps_n^2, with which the proof compares the metric entropy and the log prior masses."""
        return self.n * math.exp(2 * self.log_rate)

    @property
    def log_a(self) -> float:
        """log of the bound on a_n in condition (10), eps_n / (72 L max(B,1)^(L-1) (W+1)^L)."""
        log_factor = self.log_rate - math.log(72 * self.depth)
        log_bound_power = (self.depth - 1) * max(self.log_bound, 0.0)
        return log_factor - log_bound_power - self.depth * math.log(self.width + 1)
