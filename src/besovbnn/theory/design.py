"""Solve a family of densities for conditions (10) to (13) of theory/conditions.md."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from math import inf

from besovbnn.theory.conditions import Conditions, check_sequence, validate_theorem_constant
from besovbnn.theory.densities import Component, Density
from besovbnn.theory.scales import solve_sparsity_scale, solve_spike_and_slab, solve_tail_scale
from besovbnn.theory.sequences import SizeSequence, SizeSpec
from besovbnn.theory.shapes import SHAPE_NAMES, create_shape
from besovbnn.theory.sizes import Sizes
from besovbnn.theory.spaces import Besov, Constants
from besovbnn.validation import validate_choice

FAMILIES = ("relaxed", *SHAPE_NAMES)


@dataclass(frozen=True)
class Design:
    """The result of `design_prior`.

    Attributes
    ----------
    family : str
        The family that was solved.
    conditions : Conditions
        The check of the member that satisfies (11) and (13) with the largest g(B).
    conflicts : tuple of tuple of str
        Each entry names conditions that no member of the family satisfies together.
    """

    family: str
    conditions: Conditions
    conflicts: tuple[tuple[str, ...], ...]

    @property
    def density(self) -> Density:
        """The solution at n. Its `components` hold the log scales and log weights."""
        return self.conditions.density


def design_prior(
    family: str,
    space: Besov,
    n: int,
    *,
    spike: str = "gaussian",
    slab: str = "uniform",
    df: float = 3.0,
    depth: SizeSpec = None,
    width: SizeSpec = None,
    sparsity: SizeSpec = None,
    bound: SizeSpec = None,
    K: float = 5.0,
    K0: float = 5.0,
    constants: Constants | None = None,
) -> Design:
    """Find the member of a family that satisfies the conditions, or report which ones conflict.

    (11) and (13) are upper bounds on the scale, and (12) is a lower bound. Two conditions
    conflict if (12) fails when the scale equals the upper bound at every n.

    Parameters
    ----------
    family : str
        "relaxed" (a spike-and-slab mixture), "gaussian", "laplace", "student_t", "cauchy",
        "horseshoe" or "uniform".
    space : Besov
        The space of the regression function.
    n : int
        Sample size.
    spike : {"gaussian", "laplace"}
        The spike of a "relaxed" mixture.
    slab : str
        The slab of a "relaxed" mixture: any other value of `family`.
    df : float
        Degrees of freedom of "student_t".
    depth, width, sparsity, bound, K, K0, constants
        As in `check_conditions`.

    Returns
    -------
    Design

    Raises
    ------
    ValueError
        If a name is unknown or an argument is out of range.
    """
    validate_choice("family", family, FAMILIES)
    size_sequence = SizeSequence(space, n, depth, width, sparsity, bound, constants)
    K0 = validate_theorem_constant("K0", K0)

    if family == "relaxed":
        spike_shape = create_shape(validate_choice("spike", spike, ("gaussian", "laplace")))
        shape = create_shape(validate_choice("slab", slab, SHAPE_NAMES), df)
        # (11) limits only the slab's weight, which adds log(T/S) = O(log n) to -log g(B).
        constraints = ["(13)"]
    else:
        shape, constraints = create_shape(family, df), ["(11)", "(13)"]

    @functools.cache
    def check_largest_scale(*active_constraints: str) -> Conditions:
        def solve_member(m: int) -> tuple[Density, Sizes]:
            sizes = size_sequence.compute_sizes(m)
            if family == "relaxed":
                return solve_spike_and_slab(spike_shape, shape, sizes, K0), sizes
            log_scale = solve_sparsity_scale(shape, sizes) if "(11)" in active_constraints else inf
            if "(13)" in active_constraints:
                log_scale = min(log_scale, solve_tail_scale(shape, sizes, K0))
            return Density((Component(shape, log_scale),)), sizes

        return check_sequence(solve_member, size_sequence.n, K, K0, "family")

    solution = check_largest_scale(*constraints)
    if shape.log_jump < 0:
        return Design(family, solution, (("(12)",),))  # a pole violates (12) at every scale
    conflicting = [name for name in constraints if "(12)" in check_largest_scale(name).failed]
    return Design(family, solution, tuple(tuple(sorted((name, "(12)"))) for name in conflicting))
