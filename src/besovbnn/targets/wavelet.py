"""Random bounded functions with exactly the smoothness of a Besov space (theory/targets.md)."""

from __future__ import annotations

__lazy_modules__ = ["scipy.ndimage"]

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pywt
from numpy.random import Generator
from scipy.ndimage import map_coordinates, spline_filter

from besovbnn.numerics.arrays import Array
from besovbnn.targets.designs import build_quadrature_points
from besovbnn.targets.target import Target, function_target
from besovbnn.theory.spaces import Besov
from besovbnn.validation import validate_choice, validate_integer

KINDS = ("dense", "sparse", "mixed")
DEFAULT_LEVELS = {1: 20, 2: 10, 3: 7}  # by dimension: about a million coefficients
MAX_SMOOTHNESS = 6
MAX_SINGULARITIES = 64
MIN_ENERGY_FRACTION = 0.25  # of a level, that its own coefficients keep
MIN_RADIUS = 1e-18
NEWTON_STEP_COUNT = 8


def wavelet_target(
    space: Besov,
    seed: int = 0,
    kind: str | None = None,
    *,
    singularities: int = 5,
    levels: int | None = None,
    wavelet: str | None = None,
) -> Target:
    """Draw a random function in a Besov space, with mean 0 and variance 1.

    Parameters
    ----------
    space : Besov
        With s at most 6 and dim at most 3. If it is anisotropic, a sparse part needs
        `effective_s` >= dim/p.
    seed : int
        Determines the function.
    kind : {"dense", "sparse", "mixed"}, optional
        "dense" is a wavelet series with coefficients +-2^(-j(s + d/2)) on every level j, the worst
        case for the minimax rate. "sparse" has point singularities: cusps if s > d/p, jumps if
        s = d/p, chirps if s < d/p. For p < 2 it is the worst case for linear methods. "mixed" is
        their sum, with equal variances. The default is "mixed" for p < 2, and otherwise "dense".
    singularities : int
        The number of singularities in the sparse part, at most 64.
    levels : int, optional
        The number of levels on each axis of the dense part. The default is 20, 10 or 7 for dim 1,
        2 or 3.
    wavelet : str, optional
        An orthogonal PyWavelets basis that is smoother than s. The default is the Daubechies
        wavelet with max(8, 4s) vanishing moments.

    Returns
    -------
    Target

    Raises
    ------
    ValueError
        If an argument is out of range, or `wavelet` is not orthogonal or not smooth enough.
    """
    if not isinstance(space, Besov):
        raise ValueError(f"space must be a Besov space, not {space!r}")
    validate_integer("the dim of a wavelet target", space.dim, 1, max(DEFAULT_LEVELS))
    max_s, s_text = max(space.s_by_axis), space.format_s()
    if max_s > MAX_SMOOTHNESS:
        raise ValueError(f"s is {s_text}, past the limit of {MAX_SMOOTHNESS} for a target")
    if kind is None:
        kind = "mixed" if space.p < 2 else "dense"
    validate_choice("kind", kind, KINDS)
    validate_integer("singularities", singularities, 1, MAX_SINGULARITIES)
    levels = DEFAULT_LEVELS[space.dim] if levels is None else levels
    validate_integer("levels", levels, 2, 24 // space.dim)
    basis = get_orthogonal_wavelet(wavelet or f"db{max(8, math.ceil(4 * max_s))}")
    moments = basis.vanishing_moments_psi
    if max_s > min((moments - 1) / 2, 0.5 + moments / 4):  # just below its Hoelder exponent
        raise ValueError(f"wavelet {wavelet!r} is too rough for s = {s_text}")

    dense_rng, sparse_rng = np.random.default_rng(validate_integer("seed", seed, 0)).spawn(2)
    parts = []
    if kind != "sparse":
        parts.append(_build_dense_part(space, levels, basis, dense_rng))
    if kind != "dense":
        parts.append(_build_sparse_part(space, singularities, sparse_rng))
    target = function_target(
        partial(_evaluate_sum, parts),
        space.dim,
        space,
        f"{kind} (s = {s_text}, p = {space.p:g})",
        standardise=True,
        sup_norm=sum(part.sup_norm for part in parts),
    )
    return replace(target, extremal=kind != "sparse" and math.isinf(space.q))


def get_orthogonal_wavelet(name: str) -> pywt.Wavelet:
    """Return the PyWavelets basis `name`, if its periodised transform is orthonormal."""
    names = [n for family in ("haar", "db", "sym", "coif") for n in pywt.wavelist(family)]
    return pywt.Wavelet(validate_choice("orthogonal wavelet", name, names))


def _evaluate_sum(parts: list[Target], x: Array) -> Array:
    return np.sum([part.function(x) for part in parts], axis=0)


def _compute_level_weight(level: Array | float, q: float) -> Array:
    """Return (1 + level)^(-1.1/q), a slowly decaying sequence in l_q. It is 1 for q = inf."""
    return np.power(1.0 + level, -1.1 / q)


def _list_refinements(space: Besov, levels: int) -> list[tuple[list[int], float]]:
    """List the axes that each step refines, and the L2 norm of each of its bands, coarse to fine.

    Level k of the axes with smoothness s has energy 2^(-2ks), and the steps are in order of that
    energy. A step's coefficients are independent along the other axes too, so it adds energy to
    their coarser levels: half to the finest of them, a quarter to the next, and so on. That is
    deducted from those levels' own steps.
    """
    added_energy = dict.fromkeys(space.s_by_axis, 0.0)
    steps = sorted((level * s, s) for s in added_energy for level in range(levels))
    refinements = []
    for exponent, s in reversed(steps):
        axes = [axis for axis, axis_s in enumerate(space.s_by_axis) if axis_s == s]
        total = 4.0**-exponent * _compute_level_weight(exponent / space.effective_s, space.q) ** 2
        added_energy[s] /= 2
        energy = max(total - added_energy[s] / 2 ** (len(axes) - 1), MIN_ENERGY_FRACTION * total)
        for other_s in added_energy.keys() - {s}:
            added_energy[other_s] += (2 ** len(axes) - 1) * energy
        refinements.append((axes, math.sqrt(energy)))
    return refinements[::-1]


def _build_dense_part(space: Besov, levels: int, basis: pywt.Wavelet, rng: Generator) -> Target:
    dim = space.dim
    values = np.zeros((1,) * dim)
    for axes, norm in _list_refinements(space, levels):
        coarse_key, *detail_keys = map("".join, itertools.product("ad", repeat=len(axes)))
        magnitude = norm / math.sqrt(values.size)
        bands = {key: rng.choice([-magnitude, magnitude], values.shape) for key in detail_keys}
        values = pywt.idwtn({coarse_key: values, **bands}, basis, "periodization", axes)
    values /= values.std()
    if not space.is_isotropic:
        # Interpolate. Averaging along the rough axis would damp the fine levels of the smooth one.
        values = spline_filter(values, order=3, mode="grid-wrap")
    sup_norm = float(np.abs(values).max())
    return Target(partial(_evaluate_spline, values), "dense", dim, space, sup_norm)


def _evaluate_spline(values: Array, x: Array) -> Array:
    """Evaluate the periodic cubic B-spline with coefficients `values`, whose maximum bounds it."""
    indices = x.T * len(values) - 0.5
    return map_coordinates(values, indices, order=3, mode="grid-wrap", prefilter=False)


def _compute_radius(offset: Array, space: Besov) -> Array:
    """Solve sum_j (offset_j / r^a_j)^2 = 1 for r, where a is `space.axis_exponents`."""
    if space.is_isotropic:
        return np.maximum(np.sqrt(np.einsum("ij,ij->i", offset, offset)), MIN_RADIUS)
    exponents, log_offset = space.axis_exponents, np.log(np.maximum(np.abs(offset), MIN_RADIUS))
    # The logarithm of the sum is convex in log r, so Newton's method converges from below.
    log_radius = (log_offset / exponents).max(axis=1)
    for _ in range(NEWTON_STEP_COUNT):
        terms = np.exp(2 * (log_offset - np.outer(log_radius, exponents)))
        total = terms.sum(axis=1)
        log_radius += total * np.log(total) / (2 * terms @ exponents)
    return np.maximum(np.exp(log_radius), np.finfo(float).tiny)


@dataclass(frozen=True, eq=False)
class _Singularities:
    """A sum of terms r^alpha cos(2 pi (r^-beta - 1)) (1 + u_1/r)/2 with alternating signs.

    Here u = x - centre and r = |u|. In d = 1 the last factor is the indicator of u > 0. With
    alpha = (s - d/p)+ and beta = (d/(sp) - 1)+ each term is bounded and has smoothness s in L_p.
    In an anisotropic space, r is that of `_compute_radius`, and u_1/r becomes u_1/r^a_1.
    `trend` holds the coefficients of a polynomial to subtract, which would dominate the cusps.
    """

    space: Besov
    centres: Array
    sign: float
    trend: Array | None = None

    @property
    def alpha(self) -> float:
        return max(round(self.space.effective_s - self.space.dim / self.space.p, 12), 0.0)

    @property
    def beta(self) -> float:
        return max(round(self.space.dim / (self.space.effective_s * self.space.p) - 1, 12), 0.0)

    def evaluate_monomials(self, x: Array) -> Array:
        """Return the monomials of degree at most alpha at x, of shape (n, monomial)."""
        degree = int(self.alpha)
        powers = itertools.product(range(degree + 1), repeat=x.shape[1])
        return np.column_stack(
            [np.prod((2 * x - 1) ** k, axis=1) for k in powers if sum(k) <= degree]
        )

    def __call__(self, x: Array) -> Array:
        total = np.zeros(len(x)) if self.trend is None else -self.evaluate_monomials(x) @ self.trend
        for index, centre in enumerate(self.centres):
            offset = x - centre
            radius = _compute_radius(offset, self.space)
            cosine = offset[:, 0] / radius ** self.space.axis_exponents[0]
            term = radius**self.alpha * (1 + cosine) / 2
            if self.beta:
                phase = np.exp(np.minimum(-self.beta * np.log(radius), 700)) - 1  # no overflow
                term *= np.cos(2 * np.pi * phase)
            if math.isfinite(self.space.q):
                level = (1 + self.beta) * np.log2(1 + 1 / radius)
                term *= _compute_level_weight(level, self.space.q)
            total += self.sign * (-1) ** index * term
        return total


def _build_sparse_part(space: Besov, count: int, rng: Generator) -> Target:
    # A jittered Latin hypercube keeps the centres apart and off the boundary.
    strata = [np.arange(count), *(rng.permutation(count) for _ in range(space.dim - 1))]
    centres = (np.column_stack(strata) + rng.uniform(0.7, 1.3, (count, space.dim))) / (count + 1)
    singularities = _Singularities(space, centres, float(rng.choice([-1, 1])))
    if singularities.beta and not space.is_isotropic:
        raise ValueError(
            f"s = {space.format_s()} has a harmonic mean below dim/p = {space.dim / space.p:g}, "
            'for which there is no sparse part: use kind = "dense"'
        )
    points = build_quadrature_points(space.dim)[::61]
    trend = np.linalg.lstsq(singularities.evaluate_monomials(points), singularities(points))[0]
    return function_target(replace(singularities, trend=trend), space.dim, space, standardise=True)
