"""The spike-and-slab prior with a random network size (Lee and Lee, arXiv 2206.00241)."""

from __future__ import annotations

__lazy_modules__ = ["scipy.special"]

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln, logsumexp

from besovbnn.priors.size_prior import validate_sparse_size
from besovbnn.theory.spaces import Schedule, count_parameters
from besovbnn.validation import validate_choice, validate_scale

MAX_RATE = 1e6


@dataclass(frozen=True)
class Adaptive:
    """A spike-and-slab prior with a random complexity N, which does not depend on s, p or q.

    N = max(1, ceil(Z / (log n)^2)), where Z is Poisson conditioned on Z >= 1. Given N,

        L = max(2, round(depth log n)),  W = ceil(width N),  S = ceil(sparsity N L),
        B = bound N^bound_power.

    Parameters
    ----------
    rate : float
        The Poisson rate of Z, at most 1e6.
    depth, width, sparsity, bound, bound_power : float
        The positive constants in the sizes above.
    depth_rule : {"round", "ceil"}
        With "ceil", L = max(1, ceil(depth log n)), as in the theorem.

    Raises
    ------
    ValueError
        If an argument is out of range.
    """

    rate: float = 40.0
    depth: float = 0.25
    width: float = 32.0
    sparsity: float = 48.0  # at depth 2, three weights for each unit of the width
    bound: float = 32.0
    bound_power: float = 1.0
    depth_rule: str = "round"

    def __post_init__(self) -> None:
        for name in ("rate", "depth", "width", "sparsity", "bound", "bound_power"):
            object.__setattr__(self, name, validate_scale(name, getattr(self, name)))
        validate_choice("depth_rule", self.depth_rule, ["round", "ceil"])
        if self.rate > MAX_RATE:
            raise ValueError(f"rate is {self.rate:g}, past the limit of {MAX_RATE:g}")

    @classmethod
    def literal(cls, scale: float = 1, rate: float = 5.0) -> Self:
        """Create the theorem's prior: L = max(1, ceil(H log n)), W = HN, S = HNL, B = N^H.

        Parameters
        ----------
        scale : float
            The constant H.
        rate : float
            The Poisson rate.

        Returns
        -------
        Adaptive

        Raises
        ------
        ValueError
            If an argument is out of range.
        """
        scale = validate_scale("scale", scale)
        return cls(rate, scale, scale, scale, 1.0, scale, "ceil")

    def schedule(self, complexity: int, n: int, dim: int) -> Schedule:
        """Compute the network sizes given the complexity.

        Parameters
        ----------
        complexity : int
            The value of N.
        n, dim : int
            The number of rows and columns of x.

        Returns
        -------
        Schedule
            Its `sparsity` is at most the parameter count.

        Raises
        ------
        ValueError
            If the bound B overflows.
        """
        unrounded_depth = self.depth * math.log(n)
        depth = (
            max(1, math.ceil(unrounded_depth))
            if self.depth_rule == "ceil"
            else max(2, round(unrounded_depth))
        )
        width = math.ceil(self.width * complexity)
        sparsity = math.ceil(self.sparsity * complexity * depth)
        sparsity = min(sparsity, count_parameters(dim, depth, width))
        if math.log(self.bound) + self.bound_power * math.log(complexity) > 700:
            raise ValueError(f"bound_power = {self.bound_power:g} overflows B at N = {complexity}")
        bound = self.bound * complexity**self.bound_power
        return Schedule(complexity, depth, width, sparsity, bound)

    def compute_log_mass(self, complexity: int, n: int) -> float:
        """Compute the log prior probability of a complexity.

        Parameters
        ----------
        complexity : int
            The value of N.
        n : int
            Sample size.

        Returns
        -------
        float
        """
        bin_width = math.log(n) ** 2
        z = np.arange(
            math.floor((complexity - 1) * bin_width) + 1, math.floor(complexity * bin_width) + 1
        )
        if not len(z):
            return -math.inf
        log_poisson = z * math.log(self.rate) - self.rate - gammaln(z + 1)
        return float(logsumexp(log_poisson)) - math.log(-math.expm1(-self.rate))

    def validate(self, n: int, dim: int) -> None:
        """Check that the prior can be sampled.

        Parameters
        ----------
        n, dim : int
            The number of rows and columns of x.

        Raises
        ------
        ValueError
            If the network at the typical N exceeds a size limit of the sampler.
        """
        typical_complexity = max(1, math.ceil(self.rate / math.log(n) ** 2))
        validate_sparse_size(dim, *self.schedule(typical_complexity, n, dim)[1:])
