"""Solve conditions (11) and (13) of theory/conditions.md for the largest admissible scales."""

from __future__ import annotations

import math
from collections.abc import Callable

from scipy.optimize import brentq

from besovbnn.theory.densities import Component, Density
from besovbnn.theory.shapes import Shape
from besovbnn.theory.sizes import Sizes

# Condition (11) allows a mass of S/T outside [-a_n, a_n]. These fractions of it are allocated.
SLAB_MASS_FRACTION = 0.9
SPIKE_MASS_FRACTION = 0.05
# Condition (13) requires a tail mass of o(exp(-K0 n eps_n^2)). This factor multiplies the exponent.
TAIL_EXPONENT_FACTOR = 2.0
# The spike changes f by about this value divided by n, which is negligible in any likelihood.
MAX_SPIKE_PERTURBATION = 1e-20


def invert_tail(log_tail: Callable[[float], float], log_mass: float, start: float = 0.0) -> float:
    """Solve log_tail(log t) = log_mass < 0 for log t, searching from `start`. NaN on failure."""

    def compute_residual(log_t: float) -> float:
        # asinh keeps the residual well scaled for tails that are doubly exponential in log t.
        return math.asinh(max(log_tail(log_t), -1e300)) - math.asinh(log_mass)

    direction = math.copysign(1.0, compute_residual(start))
    inner = start
    for doubling in range(1000):
        outer = start + direction * 2.0**doubling
        residual = compute_residual(outer)
        if math.isnan(residual):
            break
        if direction * residual <= 0:
            try:
                return float(brentq(compute_residual, inner, outer, xtol=1e-13, maxiter=500))
            except ValueError:  # NaN inside the bracket
                break
        inner = outer
    return math.nan


def solve_sparsity_scale(shape: Shape, sizes: Sizes, fraction: float = SLAB_MASS_FRACTION) -> float:
    """Return the log scale at which the mass outside [-a_n, a_n] is `fraction` times S/T."""
    return sizes.log_a - invert_tail(shape.log_tail, sizes.log_share + math.log(fraction))


def solve_tail_scale(shape: Shape, sizes: Sizes, K0: float) -> float:
    """Return the largest log scale whose mass outside [-B, B] satisfies condition (13)."""
    if shape.is_bounded:
        return sizes.log_bound
    return sizes.log_bound - invert_tail(shape.log_tail, -TAIL_EXPONENT_FACTOR * K0 * sizes.budget)


def solve_spike_and_slab(spike: Shape, slab: Shape, sizes: Sizes, K0: float = 5.0) -> Density:
    """Return the mixture that satisfies (11) and (13) with the widest slab, which maximises g(B).

    The spike is also narrow enough to be treated as a point mass at zero in a likelihood.
    """
    log_spike_scale = min(
        solve_sparsity_scale(spike, sizes, SPIKE_MASS_FRACTION),
        solve_tail_scale(spike, sizes, K0),
        math.log(MAX_SPIKE_PERTURBATION / sizes.n) - sizes.log_lipschitz_constant,
    )
    log_inclusion = sizes.log_share + math.log(SLAB_MASS_FRACTION)
    slab_component = Component(slab, solve_tail_scale(slab, sizes, K0), log_inclusion)
    return Density.from_spike_and_slab(Component(spike, log_spike_scale), slab_component)
