"""Besov spaces, the rates attached to them, and the network sizes that the theorem prescribes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from besovbnn.numerics.arrays import Array
from besovbnn.validation import validate_integer, validate_positive, validate_scale

MAX_DIM = 64


def count_parameters(dim: int, depth: int, width: int) -> int:
    """Return T = (d+1) W + (L-1)(W+1) W + W + 1, the number of weights and biases."""
    return (dim + 1) * width + (depth - 1) * (width + 1) * width + width + 1


def validate_smoothness(name: str, value: object, dim: int) -> float | tuple[float, ...]:
    """Return a positive number, or a tuple of `dim` of them that are not all equal."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return validate_positive(name, value)
    if len(value) != dim:
        raise ValueError(f"{name} must be one number, or dim = {dim} of them, not {len(value)}")
    values = tuple(validate_scale(name, entry) for entry in value)
    return values if len(set(values)) > 1 else values[0]


class Schedule(NamedTuple):
    """The complexity N, depth L, width W, sparsity S and parameter bound B at one sample size."""

    complexity: int
    depth: int
    width: int
    sparsity: int
    bound: float


@dataclass(frozen=True)
class Constants:
    """The constant factors in the network sizes, which the theorem gives only as orders.

    Parameters
    ----------
    depth, width, sparsity, bound : float
        With the complexity N of `Besov.complexity`, the sizes are L = max(2, round(depth log n)),
        W = ceil(width N), S = ceil(sparsity N log n) and B = bound N.

    Raises
    ------
    ValueError
        If a constant is not between 1e-100 and 1e100.
    """

    depth: float = 0.25
    width: float = 6.0
    sparsity: float = 4.0
    bound: float = 4.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            validate_scale(f"the {name} constant", value)


@dataclass(frozen=True)
class Besov:
    """The Besov space B^s_{p,q} on [0,1]^dim.

    Parameters
    ----------
    s : float or sequence of float
        Smoothness, or one value per axis for an anisotropic space. Rates and sizes then use their
        harmonic mean, `effective_s`. The theorem assumes s > dim max(1/p - 1/2, 0).
    p, q : float
        Integrability and summability indices, in (0, inf].
    dim : int
        Input dimension d, at most 64.

    Raises
    ------
    ValueError
        If an argument is out of range or `s` violates the assumption.
    """

    s: float | tuple[float, ...]
    p: float = math.inf
    q: float = math.inf
    dim: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", validate_integer("dim", self.dim, 1, MAX_DIM))
        object.__setattr__(self, "s", validate_smoothness("s", self.s, self.dim))
        object.__setattr__(self, "p", validate_positive("p", self.p, infinite=True))
        object.__setattr__(self, "q", validate_positive("q", self.q, infinite=True))
        if self.linear_smoothness <= 0:
            raise ValueError(
                f"s = {self.format_s()} is outside the theorem, which assumes s > "
                f"dim (1/p - 1/2)+ = {self.effective_s - self.linear_smoothness:g}"
            )

    @property
    def is_isotropic(self) -> bool:
        """Whether all axes have the same smoothness, in which case `s` is a number."""
        return not isinstance(self.s, tuple)

    @property
    def s_by_axis(self) -> tuple[float, ...]:
        """The smoothness along each axis."""
        return self.s if isinstance(self.s, tuple) else (self.s,) * self.dim

    @property
    def effective_s(self) -> float:
        """The harmonic mean of `s_by_axis`: the isotropic smoothness that has the same rate."""
        return self.dim / sum(1 / s for s in self.s) if isinstance(self.s, tuple) else self.s

    @property
    def axis_exponents(self) -> Array:
        """a_j = `effective_s` / s_j. Axis j needs resolution r^a_j if an isotropic axis needs r."""
        return self.effective_s / np.array(self.s_by_axis)

    def format_s(self, number_format: str = "g") -> str:
        """Format the smoothness as "2", or as "(1, 3)" if it is anisotropic.

        Parameters
        ----------
        number_format : str
            The format specification of each number.

        Returns
        -------
        str
        """
        if isinstance(self.s, tuple):
            return f"({', '.join(format(s, number_format) for s in self.s)})"
        return format(self.s, number_format)

    @property
    def linear_smoothness(self) -> float:
        """s' = s - dim (1/p - 1/2)+, the smoothness that determines the rate of linear methods."""
        return self.effective_s - self.dim * max(1 / self.p - 0.5, 0.0)

    @property
    def minimax_slope(self) -> float:
        """The exponent -s/(2s+d) of the minimax rate."""
        return -self.effective_s / (2 * self.effective_s + self.dim)

    @property
    def linear_slope(self) -> float:
        """The exponent -s'/(2s'+1) of the best linear rate in d = 1; NaN for d > 1."""
        smoothness = self.linear_smoothness
        return -smoothness / (2 * smoothness + 1) if self.dim == 1 else math.nan

    def minimax_rate(self, n: ArrayLike) -> Array:
        """Evaluate the minimax rate n^(-s/(2s+d)).

        Parameters
        ----------
        n : array_like
            Sample sizes.

        Returns
        -------
        ndarray, with the shape of `n`
        """
        return np.asarray(n, dtype=float) ** self.minimax_slope

    def theorem_rate(self, n: ArrayLike) -> Array:
        """Evaluate the contraction rate eps_n = n^(-s/(2s+d)) (log n)^(3/2).

        Parameters
        ----------
        n : array_like
            Sample sizes.

        Returns
        -------
        ndarray, with the shape of `n`
        """
        return self.minimax_rate(n) * np.log(np.asarray(n, dtype=float)) ** 1.5

    def linear_rate(self, n: ArrayLike) -> Array:
        """Evaluate the best linear rate n^(-s'/(2s'+1)), which is NaN for d > 1.

        Parameters
        ----------
        n : array_like
            Sample sizes.

        Returns
        -------
        ndarray, with the shape of `n`
        """
        return np.asarray(n, dtype=float) ** self.linear_slope

    def complexity(self, n: int) -> int:
        """Compute the number of basis functions that the minimax rate requires.

        Parameters
        ----------
        n : int
            Sample size.

        Returns
        -------
        int
            N = ceil(n^(d/(2s+d))).

        Raises
        ------
        ValueError
            If `n` is not an integer of at least 2.
        """
        power = validate_integer("n", n, 2) ** (self.dim / (2 * self.effective_s + self.dim))
        return math.ceil(power * (1 - 1e-14))  # 1024^(1/5) rounds to just above 4

    def schedule(self, n: int, constants: Constants | None = None) -> Schedule:
        """Compute the network sizes that the theorem prescribes.

        Parameters
        ----------
        n : int
            Sample size.
        constants : Constants, optional
            Constant factors of the sizes. The default is `Constants()`.

        Returns
        -------
        Schedule
            `complexity`, `depth`, `width`, `sparsity` (at most the parameter count) and `bound`.

        Raises
        ------
        ValueError
            If `n` is not an integer of at least 2.
        """
        constants = constants or Constants()
        complexity = self.complexity(n)
        depth = max(2, round(constants.depth * math.log(n)))
        width = math.ceil(constants.width * complexity)
        sparsity = math.ceil(constants.sparsity * complexity * math.log(n))
        sparsity = min(sparsity, count_parameters(self.dim, depth, width))
        return Schedule(complexity, depth, width, sparsity, constants.bound * complexity)
