"""Figures of a target function: its measured smoothness, and its approximation by networks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from besovbnn.baselines.approximation import fit_approximation_slopes
from besovbnn.reporting.figures import elements, style
from besovbnn.reporting.latex import format_math
from besovbnn.targets.smoothness import Smoothness
from besovbnn.theory.spaces import Besov

ESTIMATOR_TITLES = {"wavelet": "Wavelet coefficients", "modulus": "Fourth differences"}
SIZE_RATIO_LABELS = {
    "depth_ratio": r"$L/\log n$",
    "width_ratio": "$W/N$",
    "sparsity_ratio": r"$S/(N\log n)$",
    "bound_exponent": r"$\log B/\log N$",
}


def draw_smoothness(title: str, measurements: Sequence[Smoothness], width: str | float) -> Figure:
    """Draw the decay of the L_p norms by level, for the p of each of the `measurements`."""
    figure, panels = style.create_panels(2, width)
    for axes, (estimator, panel_title) in zip(panels, ESTIMATOR_TITLES.items(), strict=True):
        decays = {measurement.p: getattr(measurement, estimator) for measurement in measurements}
        for p, decay in decays.items():
            norms = np.where(decay.norms > 0, decay.norms, np.nan)
            (line,) = axes.plot(decay.levels, norms, "o-", mfc="white", mew=0.7)
            estimate = decay.estimate_smoothness()
            label = rf"$p={format_math(p, 'g')}$: $\hat s={format_math(estimate, '.2f')}$"
            mask = decay.fitted
            axes.plot(decay.levels[mask], norms[mask], "o", c=line.get_color(), label=label)
        axes.set(
            title=panel_title, xlabel="Level $j$", ylabel="$L_p$ size of the detail at $2^{-j}$"
        )
        if any(decay.norms.any() for decay in decays.values()):
            axes.set_yscale("log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="lower left")
    style.set_caption(
        figure,
        f"The smoothness of {title}. Smoothness s is a decay of 2^(-js) with the level j.",
        "Slopes use the filled markers.",
    )
    return figure


def draw_approximation(
    title: str, space: Besov, errors: pd.DataFrame, width: str | float
) -> Figure:
    """Draw a table of `approximation_errors`: the error, and the network's size, against N."""
    figure, (left, right) = style.create_panels(2, width, aspect=0.9)
    slopes = fit_approximation_slopes(errors)
    for marker, (scheme, rows) in zip(style.MARKERS, errors.groupby("scheme"), strict=False):
        label = f"{scheme} {rows['construction'].iloc[0]}: ${slopes[str(scheme)]:.2f}$"
        left.plot(rows["complexity"], rows["error"], marker=marker, label=label)
    # The first scheme is the one that attains the rate N^(-s/d).
    optimal = errors[errors["scheme"] == errors["scheme"].iloc[0]]
    complexities, exponent = optimal["complexity"].to_numpy(), -space.effective_s / space.dim
    reference = optimal["error"].iloc[0] * (complexities / complexities[0]) ** exponent
    left.plot(complexities, reference, ":", color="0.45", label=f"$N^{{-s/d}}$: ${exponent:.2f}$")
    for index, (column, label) in enumerate(SIZE_RATIO_LABELS.items(), 2):
        marker, color = style.MARKERS[index], style.COLORS[index]
        right.plot(complexities, optimal[column], marker=marker, c=color, label=label)
    left.set(ylabel="$L_2$ error of the network", yscale="log")
    y_min, y_max = left.get_ylim()
    left.set_ylim(y_min * (y_min / y_max) ** 0.3, y_max)  # extended downwards for the legend
    left.yaxis.set_minor_formatter(NullFormatter())
    right.set(ylabel=f"Size of the {optimal['scheme'].iloc[0]} network")
    right.set_ylim(0, 1.4 * optimal[list(SIZE_RATIO_LABELS)].to_numpy().max())
    for axes in (left, right):
        axes.set_xlabel("Complexity $N$")
        elements.set_log_ticks(axes, complexities)
    left.legend(loc="lower left")
    right.legend(loc="upper left", ncols=2)
    style.set_caption(figure, describe_approximation(title, space))
    return figure


def describe_approximation(title: str, space: Besov) -> str:
    """Return the caption of `draw_approximation`."""
    return (
        f"Approximation of {title} in dimension {space.dim} by explicit networks. The first legend "
        "gives slopes, and the dotted line shows a slope only. The schedule asks that the four "
        "ratios stay bounded, where n is the sample size at which it prescribes the complexity N."
    )
