"""Compare the covering number and prior masses with n eps_n^2 (theory/ingredients.md)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from besovbnn.numerics.arrays import Array
from besovbnn.theory.densities import Density
from besovbnn.theory.scales import solve_spike_and_slab
from besovbnn.theory.sequences import MAX_N, list_sample_sizes
from besovbnn.theory.shapes import LOG_2, NormalShape, UniformShape, exp
from besovbnn.theory.sizes import Sizes
from besovbnn.theory.spaces import Besov, Constants, Schedule
from besovbnn.theory.verdicts import LOG_TOLERANCE
from besovbnn.validation import validate_finite, validate_integer, validate_positive

COVERING_RADIUS_FACTOR = 1 / 36  # multiplies eps_n
MAX_MULTIPLE = 1e4


class AdaptivePrior(Protocol):
    """The interface of `besovbnn.Adaptive` that this module uses."""

    def compute_log_mass(self, complexity: int, n: int) -> float: ...

    def schedule(self, complexity: int, n: int, dim: int) -> Schedule: ...


class Ingredient(NamedTuple):
    """One quantity at one n. `nats` is a log covering number or a negative log prior mass."""

    name: str
    n: int
    nats: float
    budget: float  # n eps_n^2
    margin: float  # +-log(nats / budget), positive if the inequality in the proof holds


@dataclass(frozen=True)
class Ingredients:
    """The result of `check_ingredients`.

    Attributes
    ----------
    space, constants, adaptive, multiple
        The arguments, with defaults filled in.
    rows : tuple of Ingredient
        Every quantity at every n. `pandas.DataFrame(rows)` tabulates them.
    """

    space: Besov
    constants: Constants
    adaptive: AdaptivePrior | None
    multiple: float
    rows: tuple[Ingredient, ...]

    def group_rows(self) -> dict[str, list[Ingredient]]:
        """Return the rows grouped by `name`, each group in increasing order of n."""
        names = dict.fromkeys(row.name for row in self.rows)
        return {name: [row for row in self.rows if row.name == name] for name in names}


def log_covering(sizes: Sizes, radius: float) -> float:
    """Bound the log covering number, in sup norm, of the networks with at most S non-zeros.

    Parameters
    ----------
    sizes : Sizes
        The network class.
    radius : float
        Radius of the covering balls.

    Returns
    -------
    float
        log C(T, S) + S log ceil(B Lambda / radius), with Lambda from `log_lipschitz`.

    Raises
    ------
    ValueError
        If `radius` is not positive.
    """
    log_cell_count = sizes.log_bound - _compute_log_resolution(sizes, radius)
    if log_cell_count < 30:
        log_cell_count = math.log(max(1, math.ceil(math.exp(log_cell_count))))
    return _compute_log_binomial(sizes.parameters, sizes.sparsity) + sizes.sparsity * log_cell_count


def log_mass_near(
    sizes: Sizes, radius: float, theta: ArrayLike | None = None, density: Density | None = None
) -> float:
    """Bound from below the log prior mass of a sup-norm ball around a network.

    Parameters
    ----------
    sizes : Sizes
        The network class.
    radius : float
        Radius of the ball.
    theta : array_like, shape (T,), optional
        The network's parameters. By default, the bound holds for every network in the class.
    density : Density, optional
        The decreasing density of independent parameters. The default prior is spike-and-slab.

    Returns
    -------
    float

    Raises
    ------
    ValueError
        If `radius` is not positive or `theta` is not in the class.
    """
    log_half_width = min(_compute_log_resolution(sizes, radius), sizes.log_bound)
    # In the worst case, S parameters equal +-B, where the box extends to one side only.
    count, log_volume = sizes.sparsity, sizes.sparsity * log_half_width
    if theta is not None:
        distances_to_bound = sizes.bound - _get_nonzero_magnitudes(theta, sizes)
        with np.errstate(divide="ignore"):
            log_factors = np.log1p(np.minimum(exp(np.log(distances_to_bound) - log_half_width), 1))
        count, log_volume = len(distances_to_bound), float(np.sum(log_half_width + log_factors))

    zero_count = sizes.parameters - count
    if density is not None:
        log_min_density = float(density.log_pdf(sizes.log_bound))
        log_central_mass = special.logsumexp([0, density.log_tail(log_half_width)], b=[1, -1])
        # An empty product is 1, even if its factor is 0.
        log_nonzero_mass = log_volume + (count and count * log_min_density)
        return log_nonzero_mass + (zero_count and zero_count * float(log_central_mass))
    surplus_count = sizes.sparsity - count  # non-zero under the prior, but zero in theta
    return (
        _compute_log_binomial(zero_count, surplus_count)
        - _compute_log_binomial(sizes.parameters, sizes.sparsity)
        + log_volume
        + surplus_count * (LOG_2 + log_half_width)
        - sizes.sparsity * (LOG_2 + sizes.log_bound)
    )


def log_mass_above(log_pmf: Callable[[int], float], limit: float) -> float:
    """Sum the upper tail of a distribution on the integers, in log space.

    Parameters
    ----------
    log_pmf : callable
        k -> log P(N = k). It must be unimodal, with a tail that decays at least geometrically.
    limit : float

    Returns
    -------
    float
        log P(N > limit).
    """
    total = previous = -math.inf
    for complexity in itertools.count(math.floor(limit) + 1):
        term = log_pmf(complexity)
        total = float(np.logaddexp(total, term))
        if -math.inf < term <= previous and term <= total - 45:
            break
        previous = term
    return min(total, 0.0)


def check_ingredients(
    space: Besov,
    adaptive: AdaptivePrior | None = None,
    *,
    constants: Constants | None = None,
    multiple: float | None = None,
    sizes: Iterable[int] | None = None,
) -> Ingredients:
    """Compare the covering number and the prior masses in the proof with n eps_n^2.

    Parameters
    ----------
    space : Besov
        The space of the regression function.
    adaptive : Adaptive, optional
        Adds this prior's mass near a network, and its mass on N > `multiple` N_n.
    constants : Constants, optional
        Constant factors of the network sizes.
    multiple : float, optional
        The mass on large N is eventually below exp(-n eps_n^2) if this exceeds (2s+d)/d. The
        default is twice that value.
    sizes : iterable of int, optional
        Sample sizes. The default is the powers of ten from 100 to 1e12.

    Returns
    -------
    Ingredients

    Raises
    ------
    ValueError
        If `multiple` is not in (0, 1e4], or a sample size is not an integer from 3 to 1e18.
    """
    if multiple is None:
        multiple = 2 * (2 * space.effective_s + space.dim) / space.dim
    elif validate_positive("multiple", multiple) > MAX_MULTIPLE:
        raise ValueError(f"multiple is {multiple:g}, past the limit of {MAX_MULTIPLE:g}")
    sample_sizes = list_sample_sizes() if sizes is None else sizes
    rows: list[Ingredient] = []
    for n in sorted({validate_integer("n", n, 3, MAX_N) for n in sample_sizes}):
        rows += _compute_rows(Sizes.from_schedule(space, n, constants), adaptive, multiple)
    return Ingredients(space, constants or Constants(), adaptive, float(multiple), tuple(rows))


def _compute_rows(sizes: Sizes, prior: AdaptivePrior | None, multiple: float) -> list[Ingredient]:
    space, n, rate = sizes.space, sizes.n, math.exp(sizes.log_rate)

    def create_row(name: str, nats: float, sign: int = -1) -> Ingredient:
        margin = sign * math.log(max(nats, LOG_TOLERANCE) / sizes.budget)
        return Ingredient(name, n, nats, sizes.budget, margin)

    relaxed = solve_spike_and_slab(NormalShape(), UniformShape(), sizes)
    rows = [
        create_row("covering", log_covering(sizes, COVERING_RADIUS_FACTOR * rate)),
        create_row("mass_spike_slab", -log_mass_near(sizes, rate)),
        create_row("mass_relaxed", -log_mass_near(sizes, rate, density=relaxed)),
    ]
    if prior is not None:
        complexity = space.complexity(n)
        adaptive_sizes = Sizes(space, n, *prior.schedule(complexity, n, space.dim)[1:])
        log_near = prior.compute_log_mass(complexity, n) + log_mass_near(adaptive_sizes, rate)
        log_above = log_mass_above(lambda k: prior.compute_log_mass(k, n), multiple * complexity)
        rows.append(create_row("mass_adaptive", -log_near))
        rows.append(create_row("complexity_tail", -log_above, sign=1))
    return rows


def _compute_log_resolution(sizes: Sizes, radius: float) -> float:
    """Return log(radius / Lambda): this change in the parameters moves f by at most `radius`."""
    return math.log(validate_positive("radius", radius)) - sizes.log_lipschitz_constant


def _compute_log_binomial(total: float, count: float) -> float:
    return -math.log(total + 1) - float(special.betaln(float(total - count + 1), float(count + 1)))


def _get_nonzero_magnitudes(theta: ArrayLike, sizes: Sizes) -> Array:
    values = np.abs(validate_finite("theta", theta))
    if values.shape != (sizes.parameters,):
        raise ValueError(f"theta must have shape ({sizes.parameters},), not {values.shape}")
    if np.count_nonzero(values) > sizes.sparsity or values.max() > sizes.bound:
        raise ValueError("theta is outside the class: it exceeds sparsity or bound")
    return values[values > 0]
