"""The figure of the convergence of MC dropout to its Gaussian limit."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from besovbnn.reporting.figures import elements, style
from besovbnn.studies.dropout import DRAW_COUNT, LINDEBERG_THRESHOLD

# The mean of sqrt(draw count) times the Kolmogorov distance, for draws from the limit itself.
KOLMOGOROV_MEAN = 0.8687


def draw_dropout_limit(table: pd.DataFrame, width: str | float) -> Figure:
    """Draw the Kolmogorov distance and Lindeberg sum of a `dropout_limit` table by layer width."""
    figure, (left, right) = style.create_panels(2, width, extra_height=0.3)
    widths = table["width"].unique()
    cases = table.groupby("case", sort=False)
    for axes, column in ((left, "distance"), (right, "lindeberg")):
        for marker, (case, rows) in zip(style.MARKERS, cases, strict=False):
            values = rows.groupby("width")[column]
            (line,) = axes.plot(values.mean(), marker=marker, label=case)
            axes.fill_between(widths, values.min(), values.max(), fc=line.get_color(), alpha=0.15)
        axes.set_xlabel("Hidden units $N$")
        elements.set_log_ticks(axes, widths)
    left.axhline(KOLMOGOROV_MEAN / DRAW_COUNT**0.5, ls=":", color="0.45", label="Monte Carlo floor")
    left.set(yscale="log", ylabel="Distance to the normal law")
    right.set(ylabel=f"Lindeberg sum at {LINDEBERG_THRESHOLD} sd")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    style.set_caption(figure, describe_dropout_limit(table))
    return figure


def describe_dropout_limit(table: pd.DataFrame) -> str:
    """Return the caption of `draw_dropout_limit`."""
    return (
        "The Gaussian limit of MC dropout (approximate), with one hidden ReLU layer whose units "
        f"are kept with probability {table['keep'].iloc[0]:g}. Lines are means and bands are "
        f"ranges over {table['replicate'].nunique()} networks. The distance is that of Kolmogorov. "
        "The trained networks fit HeaviSine at n = 256 under a standard normal prior."
    )
