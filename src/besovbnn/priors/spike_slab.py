"""The spike-and-slab prior on sparse networks (Lee and Lee, arXiv 2206.00241)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from besovbnn.priors.size_prior import validate_sparse_size
from besovbnn.theory.spaces import Besov, Constants
from besovbnn.validation import validate_integer, validate_positive


@dataclass(frozen=True)
class SpikeSlab:
    """A prior with a uniformly random support of fixed size, and uniform values on it.

    Parameters
    ----------
    depth, width : int
        The number of hidden ReLU layers, and of units in each.
    sparsity : int
        The exact number of non-zero parameters.
    bound : float
        Each non-zero parameter is uniform on [-bound, bound].

    Raises
    ------
    ValueError
        If an argument is out of range.
    """

    depth: int
    width: int
    sparsity: int
    bound: float

    def __post_init__(self) -> None:
        for name in ("depth", "width", "sparsity"):
            object.__setattr__(self, name, validate_integer(name, getattr(self, name)))
        object.__setattr__(self, "bound", validate_positive("bound", self.bound))

    @classmethod
    def for_space(cls, space: Besov, n: int, constants: Constants | None = None) -> Self:
        """Create the prior with the sizes of `space.schedule(n, constants)`.

        Parameters
        ----------
        space : Besov
            The space of the regression function.
        n : int
            Sample size.
        constants : Constants, optional
            Constant factors of the network sizes.

        Returns
        -------
        SpikeSlab

        Raises
        ------
        ValueError
            If `n` is not an integer of at least 2.
        """
        _, depth, width, sparsity, bound = space.schedule(n, constants)
        return cls(depth, width, sparsity, bound)

    def validate(self, n: int, dim: int) -> None:
        """Check that the prior can be sampled.

        Parameters
        ----------
        n, dim : int
            The number of rows and columns of x.

        Raises
        ------
        ValueError
            If the network does not exist or exceeds a size limit of the sampler.
        """
        validate_sparse_size(dim, self.depth, self.width, self.sparsity, self.bound)
