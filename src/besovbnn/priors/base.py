"""The base class of priors under which all network parameters are i.i.d."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

from numpy.typing import ArrayLike

from besovbnn.numerics.arrays import Array
from besovbnn.theory.densities import Density
from besovbnn.validation import validate_integer, validate_positive

VALIDATORS: dict[str, Callable[..., float]] = {"int": validate_integer, "float": validate_positive}


@dataclass(frozen=True)
class IndependentPrior(ABC):
    """A prior on `depth` hidden ReLU layers of `width` units, with i.i.d. parameters.

    Every field annotated as `int` or `float`, also in a subclass, must be positive.
    """

    depth: int
    width: int

    def __post_init__(self) -> None:
        for field in fields(self):
            if validate_field := VALIDATORS.get(str(field.type)):
                value = validate_field(field.name, getattr(self, field.name))
                object.__setattr__(self, field.name, value)

    @property
    @abstractmethod
    def density(self) -> Density:
        """g, the density of one parameter."""

    def for_sample_size(self, n: int) -> Self:
        """Resolve any dependence of the density on the sample size.

        Parameters
        ----------
        n : int
            Sample size.

        Returns
        -------
        prior
            This prior, unless it is a `Custom` whose `g` is a function of n.
        """
        return self

    def log_density(self, theta: ArrayLike) -> Array:
        """Evaluate log g elementwise.

        Parameters
        ----------
        theta : array_like
            Parameter values of either sign.

        Returns
        -------
        ndarray, with the shape of `theta`

        Raises
        ------
        ValueError
            If `theta` is not finite.
        """
        return self.density.log_density(theta)
