"""Evaluate conditions (10) to (13) of theory/conditions.md at one n, and classify their trends.

Each check takes the values at the requested n (`current`, or else the first of `points`), and at
the larger sample sizes that it examines (`points`).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from besovbnn.numerics.arrays import Array
from besovbnn.theory.densities import Density, format_exp
from besovbnn.theory.sizes import Sizes

type Status = Literal["holds", "fails", "undecided"]

LOG_TOLERANCE = 1e-8  # of every log quantity, times max(1, |value|)
# A trend is the slope of a margin against log log n. It counts as non-negative above
# -ZERO_TREND_TOLERANCE, and as clearly negative below -DECREASING_TREND.
ZERO_TREND_TOLERANCE = 0.01
DECREASING_TREND = 0.5


class Verdict(NamedTuple):
    """The result for one condition.

    `margin` is the log ratio of the condition's two sides at n, and `trend` is its slope against
    log log n. Each is NaN where it does not apply.
    """

    status: Status
    reason: str
    margin: float = math.nan
    trend: float = math.nan


@dataclass(frozen=True)
class ConditionValues:
    """The quantities in the conditions, for one density at one sample size.

    A logarithm is -inf if it overflows, and NaN if it cannot be computed.
    """

    sizes: Sizes
    density: Density
    log_tail: float  # log(1 - u_n) at the bound in (10)
    log_eta: float  # log eta_n = -K n eps_n^2 / S
    log_g_at_bound: float
    log_v: float  # log of v_n, the mass outside [-B, B]
    margin_11: float  # log of (S/T) / (1 - u_n)
    margin_12: float  # log of (log n)^2 / max(1, -log g(B))
    margin_13: float  # log of -log v_n / (K0 n eps_n^2)

    @classmethod
    def from_density(cls, density: Density, sizes: Sizes, K: float, K0: float) -> Self:
        """Evaluate `density` at `sizes`, with the theorem's constants K and K0."""

        def compute_log_negative(value: float, minimum: float) -> float:
            if value == -math.inf:
                return density.compute_log_exponent(sizes.log_bound)
            return math.log(np.maximum(-value, minimum))

        log_tail = density.log_tail(sizes.log_a)
        log_g = float(density.log_pdf(sizes.log_bound))
        log_v = density.log_tail(sizes.log_bound)
        return cls(
            sizes,
            density,
            log_tail=log_tail,
            log_eta=-K * sizes.budget / sizes.sparsity,
            log_g_at_bound=log_g,
            log_v=log_v,
            margin_11=sizes.log_share - log_tail,
            margin_12=2 * math.log(math.log(sizes.n)) - compute_log_negative(log_g, 1.0),
            margin_13=compute_log_negative(log_v, LOG_TOLERANCE) - math.log(K0 * sizes.budget),
        )


def check_monotonicity(points: Sequence[ConditionValues]) -> Verdict:
    """Check that g is decreasing on t > 0 at each of `points`."""
    for point in points:
        shapes = [part.shape for part in point.density.components]
        if names := [shape.name for shape in shapes if not shape.is_decreasing]:
            if len(shapes) > 1:
                return Verdict("undecided", f"the component {names[0]} is not decreasing on t > 0")
            return Verdict("fails", f"g is not decreasing on t > 0 at n = {point.sizes.n:.3g}")
    return Verdict("holds", describe_verification(points[0].density))


def describe_verification(density: Density) -> str:
    """Describe whether the properties of `density` are numerical or analytic results."""
    is_numerical = any(part.shape.is_numerical for part in density.components)
    return "at every point probed" if is_numerical else "by the form of g"


def check_sparsity_mass(points: Sequence[ConditionValues], log_a_chosen: float) -> Verdict:
    """Check condition (11), S/T > 1 - u_n >= (S/T) eta_n, at each of `points`."""
    margin = points[0].margin_11

    def format_comparison(point: ConditionValues, sign: str) -> str:
        tail, fraction = format_exp(point.log_tail), format_exp(point.sizes.log_share)
        return f"1 - u_n = {tail} {sign} S/T = {fraction} at n = {point.sizes.n:.3g}"

    def compute_tolerance(point: ConditionValues) -> float:
        return LOG_TOLERANCE * max(1, -point.sizes.log_share)

    for point in points:
        if point.margin_11 < -compute_tolerance(point):
            reason = f"{format_comparison(point, '>')}, even with the largest a_n"
            return Verdict("fails", reason, margin)
    for point in points:
        if not point.margin_11 > compute_tolerance(point):
            reason = f"1 - u_n is within rounding error of S/T at n = {point.sizes.n:.3g}"
            return Verdict("undecided", reason, margin)
    if math.isnan(log_a_chosen):
        return Verdict("undecided", "no a_n was found with 1 - u_n >= (S/T) eta_n", margin)
    suffix = ", and below S/T at every larger n" if len(points) > 1 else ""
    if log_a_chosen < points[0].sizes.log_a:
        suffix += "; a_n is lowered from its bound to reach (S/T) eta_n"
    return Verdict("holds", format_comparison(points[0], "<") + suffix, margin)


def check_density_at_bound(current: ConditionValues, points: Sequence[ConditionValues]) -> Verdict:
    """Check condition (12): g is continuous on [-B, B], and -log g(B) = O((log n)^2).

    The order holds if the margin is bounded below, whatever its sign.
    """
    margin = current.margin_12
    for point in (current, *points):
        location = f"at n = {point.sizes.n:.3g}"
        if point.margin_12 == -math.inf:
            return Verdict("fails", f"g(B) = 0 {location}", margin)
        if not point.density.is_continuous(point.sizes.log_bound):
            has_pole = any(part.shape.log_jump == -math.inf for part in point.density.components)
            cause = "it has a pole" if has_pole else f"it jumps inside {location}"
            return Verdict("fails", f"g is not continuous on [-B, B]: {cause}", margin)
    margins = np.array([point.margin_12 for point in points])
    if np.isnan([margin, *margins]).any():
        return Verdict("undecided", "g(B) cannot be computed accurately at every n", margin)

    # A large constant term can mask the growth of a ratio, so convexity is tested too.
    log_n = _get_log_sample_sizes(points)
    log_values = 2 * np.log(log_n) - margins  # log(-log g(B))
    slopes = np.diff(np.exp(log_values - log_values.max())) / np.diff((log_n / log_n[-1]) ** 2)
    is_convex = np.diff(slopes) > 100 * LOG_TOLERANCE
    trend = _fit_trend(points, margins)
    growth = f"-log g(B) grows like (log n)^{_format_exponent(2 - trend)}"
    if trend < -DECREASING_TREND and slopes[-2:].mean() > 1.1 * slopes[:2].mean():
        return Verdict("fails", f"{growth}, faster than (log n)^2", margin, trend)
    if not is_convex.any() and trend < -ZERO_TREND_TOLERANCE:
        return Verdict("holds", "-log g(B) is at most linear in (log n)^2", margin, trend)
    if trend >= -ZERO_TREND_TOLERANCE and not is_convex.all():
        return Verdict("holds", f"{growth}, within (log n)^2", margin, trend)
    return Verdict("undecided", f"{growth} on the grid, but is convex in (log n)^2", margin, trend)


def check_tail_mass(current: ConditionValues, points: Sequence[ConditionValues]) -> Verdict:
    """Check condition (13), v_n = o(exp(-K0 n eps_n^2)).

    It holds if the margin is bounded below by a positive number.
    """
    margin = current.margin_13
    margins = np.array([point.margin_13 for point in points])
    location = f"at n = {points[-1].sizes.n:.3g}"
    if np.isnan([margin, *margins]).any():
        return Verdict("undecided", "v_n cannot be computed accurately at every n", margin)
    if np.isinf(margins).all():
        return Verdict("holds", "g has no mass outside [-B, B]", margin)
    if np.isinf(margins).any():
        return Verdict("undecided", "v_n is zero at some large n and not at others", margin)

    trend = _fit_trend(points, margins)
    ratio = f"-log v_n is {format_exp(margins[-1])} times K0 n eps_n^2 {location}"
    if margins.min() > 10 * LOG_TOLERANCE and trend >= -ZERO_TREND_TOLERANCE:
        return Verdict("holds", f"{ratio}, and the ratio is not falling", margin, trend)
    if margins.max() < -10 * LOG_TOLERANCE and trend <= ZERO_TREND_TOLERANCE:
        return Verdict("fails", f"{ratio}, and the ratio is not rising", margin, trend)
    exponent_increase = (points[0].log_v - points[-1].log_v) - LOG_TOLERANCE * points[-1].log_v
    threshold_increase = points[-1].sizes.budget - points[0].sizes.budget
    if trend < -DECREASING_TREND and exponent_increase < threshold_increase:
        return Verdict("fails", f"{ratio}, but it grows more slowly than n eps_n^2", margin, trend)
    return Verdict("undecided", f"{ratio}, and the trend is inconclusive", margin, trend)


def _get_log_sample_sizes(points: Sequence[ConditionValues]) -> Array:
    return np.log([float(point.sizes.n) for point in points])


def _fit_trend(points: Sequence[ConditionValues], margins: Array) -> float:
    """Return the least-squares slope of `margins` against log log n."""
    return float(np.polyfit(np.log(_get_log_sample_sizes(points)), margins, 1)[0])


def _format_exponent(exponent: float) -> str:
    return f"{round(exponent, 2) + 0.0:.3g}"
