"""The coverage of credible intervals and bands, and the width of the bands, against n."""

from __future__ import annotations

from itertools import batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from besovbnn.reporting.figures import curves, elements, style
from besovbnn.reporting.selection import Selection, describe_convergence
from besovbnn.studies.analysis.coverage import NOMINAL_COVERAGE, tabulate_coverage

COVERAGE_LINES = {  # the legend label and line style, by column
    "coverage": ("pointwise interval", "-"),
    "band_coverage": ("simultaneous band", "--"),
}
SERIES_OFFSET = 0.012  # between neighbouring error bars, as a fraction of the range of log n


def draw_coverage(selection: Selection, width: str | float) -> Figure:
    """Draw a pair of panels, coverage and band width, for each target that has credible bands."""
    targets, methods = selection.find_targets("band_width"), selection.find_methods("band_width")
    figure, panels = style.create_panels(2 * len(targets), width, aspect=0.75, max_columns=2)
    curves.add_legend_height(figure, max(len(methods), 3))
    for (left, right), target in zip(batched(panels, 2), targets, strict=True):
        _draw_coverage_panel(left, selection, target, methods)
        entries = [
            curves.draw_method_curve(right, selection, target, method, "band_width")
            for method in methods
        ]
        curves.set_curve_axes(right, selection.results.settings["sizes"])
        curves.add_legend(right, entries)
        title = elements.format_target_title(selection, target)
        left.set(title=title, ylabel="Coverage", ylim=(-0.04, 1.04))
        right.set(title=title, ylabel="Mean band width")
    return figure


def describe_coverage(selection: Selection) -> str:
    """Return the caption of `draw_coverage`."""
    return (
        "Coverage of the truth by 95% credible sets, and the mean width of the simultaneous band. "
        "Pointwise coverage is the share of fresh points whose interval holds the truth. "
        "Simultaneous coverage is the share of data sets whose band holds it at all those points. "
        "Bars are 95% intervals, offset horizontally. The legend of the widths gives the methods, "
        "and their slopes with 95% intervals. Open markers include unconverged cells. "
    ) + describe_convergence(selection.filter_cells().dropna(subset="band_width"))


def _draw_coverage_panel(axes: Axes, selection: Selection, target: str, methods: list[str]) -> None:
    sizes = selection.results.settings["sizes"]
    series = [(method, column) for method in methods for column in COVERAGE_LINES]
    for index, (method, column) in enumerate(series):
        table = tabulate_coverage(selection.filter_cells(target=target, method=method))
        n = table["n"] * (sizes[-1] / sizes[0]) ** (SERIES_OFFSET * (index - (len(series) - 1) / 2))
        method_style = elements.get_method_style(selection, method)
        color = method_style["color"]
        axes.plot(n, table[column], COVERAGE_LINES[column][1], color=color, gid=column)
        axes.vlines(n, table[f"{column}_low"], table[f"{column}_high"], color, lw=0.5, alpha=0.6)
        face_colors = np.where(table["unconverged"] > 0, "white", color)
        marker_style = {"marker": method_style["marker"], "edgecolors": color, "linewidths": 0.7}
        axes.scatter(n, table[column], 12, list(face_colors), zorder=3, **marker_style)
    entries: list[curves.LegendEntry] = [
        (Line2D([], [], color="black", ls=dashes), label)
        for label, dashes in COVERAGE_LINES.values()
    ]
    entries.append((axes.axhline(NOMINAL_COVERAGE, ls=":", **curves.REFERENCE_STYLE), "nominal"))
    elements.set_sample_size_axis(axes, sizes)
    curves.add_legend(axes, entries)
