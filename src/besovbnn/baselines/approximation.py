"""Measure the approximation rate N^(-s/d) of explicit ReLU networks with N pieces or cells."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from besovbnn.baselines.constructions import build_knot_network, build_spline_network
from besovbnn.targets import Target
from besovbnn.validation import validate_integer

MAX_SMOOTHNESS = 3
DEFAULT_COMPLEXITIES = {1: (32, 64, 128, 256, 512), 2: (36, 64, 144, 256, 576, 1024)}
MAX_COMPLEXITY = 4096


def approximation_errors(target: Target, complexities: Sequence[int] | None = None) -> pd.DataFrame:
    """Build a network for each complexity N, and tabulate its L2 error and size.

    The "linear" scheme uses equal cells, and the "adaptive" scheme adapts them to the target.
    Spline networks for p >= 2 use only the linear scheme.

    Parameters
    ----------
    target : Target
        A function with a `space` of s <= 3 and an intrinsic dimension of at most 2.
    complexities : sequence of int, optional
        At least two values of N, from 8 to 4096.

    Returns
    -------
    pandas.DataFrame
        One row per `scheme` and `complexity`, with the `construction`, the `error`, and the
        network's `depth`, `width`, `sparsity` and `bound`. With n = N^((2s+d)/d), the theory says
        that `depth_ratio` (L / log n), `width_ratio` (W / N), `sparsity_ratio` (S / (N log n)) and
        `bound_exponent` (log B / log N) are bounded.

    Raises
    ------
    ValueError
        If `target` has no space, or its space or `complexities` is out of range.
    """
    target = target.intrinsic
    space = target.space
    if space is None:
        raise ValueError("target needs a space, which determines the construction")
    validate_integer("dim", space.dim, 1, max(DEFAULT_COMPLEXITIES))
    if max(space.s_by_axis) > MAX_SMOOTHNESS:
        raise ValueError(
            f"s is {space.format_s()}, past the limit of {MAX_SMOOTHNESS} for these networks"
        )
    requested = DEFAULT_COMPLEXITIES[space.dim] if complexities is None else complexities
    sizes = sorted(
        {validate_integer("complexities", size, 8, MAX_COMPLEXITY) for size in requested}
    )
    if len(sizes) < 2:
        raise ValueError("complexities must hold at least two different values")
    use_knots = space.dim == 1 and space.effective_s <= 2
    rows = []
    for scheme in ("adaptive", "linear") if use_knots or space.p < 2 else ("linear",):
        for complexity in sizes:
            build_network = build_knot_network if use_knots else build_spline_network
            network, points, weights = build_network(target, complexity, scheme == "adaptive")
            size = network.size
            log_n = math.log(complexity) * (2 * space.effective_s + space.dim) / space.dim
            rows.append(
                {
                    "construction": "knots" if use_knots else "splines",
                    "scheme": scheme,
                    "complexity": complexity,
                    "error": math.sqrt(weights @ (network.predict(points) - target(points)) ** 2),
                    **size._asdict(),
                    "depth_ratio": size.depth / log_n,
                    "width_ratio": size.width / complexity,
                    "sparsity_ratio": size.sparsity / (complexity * log_n),
                    "bound_exponent": math.log(size.bound, complexity),
                }
            )
    return pd.DataFrame(rows)


def fit_approximation_slopes(errors: pd.DataFrame) -> dict[str, float]:
    """Return each scheme's slope of log error against log N, given `approximation_errors`."""
    return {
        str(scheme): float(np.polyfit(np.log(rows["complexity"]), np.log(rows["error"]), 1)[0])
        for scheme, rows in errors.groupby("scheme")
    }
